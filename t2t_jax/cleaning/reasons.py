"""The reasons for which a pair is rejected, in the order in which they are tried."""

REASONS = (
    "malformed",
    "empty",
    "length",
    "markup",
    "junk",
    "copy",
    "ratio",
    "script",
    "language",
    "numbers",
    "overlap",
    "duplicate",
    "near-duplicate",
)
