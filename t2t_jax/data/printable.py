"""Text from a file, made safe to show in a terminal."""

import re

# C0 except tab and newline, DEL, C1, and the bidirectional embeddings, overrides and isolates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Escapes control characters, so that a terminal shows them and does not interpret them."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
