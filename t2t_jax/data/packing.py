"""Packs several sentence pairs into each fixed-length row, so that little of it is padding."""

import numpy as np
from jaxtyping import Int

Lengths = Int[np.ndarray, "pairs 2"]  # of the source and the target, in tokens

# Pairs are packed within groups of this size, which keeps the time linear.
_GROUP = 1024
_SHORTEST_FITTED, _LONGEST_FITTED = 32, 256


def fit_row_lengths(lengths: Lengths) -> tuple[int, int]:
    """The shortest rows that pack well and hold nearly every pair: attention pays for length.

    The two sides are in the ratio of the languages' lengths, so that they fill up together.
    """
    mean = lengths.mean(0)
    ratio = float(np.clip(mean[0] / mean[1], 1 / 4, 4))
    in_target_tokens = np.maximum(lengths[:, 0] / ratio, lengths[:, 1])
    longest = np.quantile(in_target_tokens, 0.999, method="higher")
    target = np.clip(max(longest, 3 * mean[1]), _SHORTEST_FITTED, _LONGEST_FITTED)
    target = 8 * int(np.ceil(target / 8))
    return 2 * int(np.ceil(target * ratio / 2)), target


def pack(lengths: Lengths, row_lengths: tuple[int, int]) -> Int[np.ndarray, " pairs"]:
    """The row of each pair, by first-fit decreasing, run on all groups at once."""
    groups = -(-len(lengths) // _GROUP)
    sizes = np.zeros((groups, _GROUP, 2), np.int16)
    sizes.reshape(-1, 2)[: len(lengths)] = lengths
    longest_first = np.argsort(-(sizes / row_lengths).max(2), axis=1, kind="stable")

    group = np.arange(groups)
    source_room, target_room = (np.full((groups, _GROUP), n, np.int16) for n in row_lengths)
    rows = np.zeros((groups, _GROUP), np.int64)
    in_reach = 1  # the rows in use, and one more
    for pair in longest_first.T:
        source, target = sizes[group, pair].T
        fits = source_room[:, :in_reach] >= source[:, None]
        fits &= target_room[:, :in_reach] >= target[:, None]
        rows[group, pair] = row = fits.argmax(1)
        source_room[group, row] -= source
        target_room[group, row] -= target
        in_reach = max(in_reach, row.max() + 2)

    counts = rows.max(1) + 1
    return (rows + (np.cumsum(counts) - counts)[:, None]).reshape(-1)[: len(lengths)]
