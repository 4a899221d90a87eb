"""The prepared corpus: packed rows of 16-bit ids, in files of equal size.

A row is its source tokens followed by its target tokens, each side filled up with padding.
"""

import dataclasses
import zlib
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Int, UInt16

from t2t_jax.files import write_whole

BLOCK_ROWS = 4096
TOKEN = np.dtype("<u2")


class Batch(NamedTuple):
    """A batch of packed rows, in NumPy or JAX.

    Segment ids number a row's sentences from 1, and 0 marks padding.
    """

    source: Int[Any, "rows source_length"]
    target: Int[Any, "rows target_length"]
    source_segments: Int[Any, "rows source_length"]
    target_segments: Int[Any, "rows target_length"]


@dataclasses.dataclass(frozen=True)
class RowLayout:
    """The sizes and end-token ids that are needed to read a prepared corpus's blocks."""

    source_length: int
    target_length: int
    source_eos_id: int
    target_eos_id: int
    blocks: int
    block_rows: int

    @property
    def longest(self) -> int:
        return max(self.source_length, self.target_length)


class Side(NamedTuple):
    """The tokenised sentences of one language, as spans of one long array."""

    tokens: UInt16[np.ndarray, " tokens"]
    starts: Int[np.ndarray, " pairs"]
    lengths: Int[np.ndarray, " pairs"]
    pad_id: int


def block_path(folder: epath.Path, block: int) -> epath.Path:
    return folder / f"rows-{block:05d}.bin"


def write_blocks(
    folder: epath.Path,
    layout: RowLayout,
    source: Side,
    target: Side,
    rows: Int[np.ndarray, " pairs"],
) -> list[int]:
    """Writes pair i into row `rows[i]`, a block at a time, and returns each block's CRC-32."""
    checksums = []
    by_row = np.argsort(rows, kind="stable")
    bounds = np.searchsorted(rows[by_row], np.arange(layout.blocks + 1) * layout.block_rows)
    for block in range(layout.blocks):
        pairs = by_row[bounds[block] : bounds[block + 1]]
        sides = [
            _fill(side, pairs, rows[pairs] % layout.block_rows, (layout.block_rows, length))
            for side, length in ((source, layout.source_length), (target, layout.target_length))
        ]
        content = np.hstack(sides).tobytes()
        write_whole(block_path(folder, block), content)
        checksums.append(zlib.crc32(content))
    return checksums


def _fill(
    side: Side, pairs: Int[np.ndarray, " n"], rows: Int[np.ndarray, " n"], shape: tuple[int, int]
) -> UInt16[np.ndarray, "rows length"]:
    """Returns one side of a block, padded. The pairs must be sorted by row."""
    lengths = side.lengths[pairs]
    shift = side.starts[pairs] - (np.cumsum(lengths) - lengths)
    tokens = side.tokens[np.repeat(shift, lengths) + np.arange(lengths.sum())]
    used = np.bincount(rows, weights=lengths, minlength=shape[0])
    block = np.full(shape, side.pad_id, TOKEN)
    block[np.arange(shape[1]) < used[:, None]] = tokens
    return block
