"""The order of the rows. The batch of step N depends on the corpus, the seed and N alone.

Each epoch visits the blocks in a new order. That endless sequence is cut into windows of a few
blocks, and each window's rows are shuffled. Both orders are functions of the seed and a counter,
so a run can resume at any step immediately, and has no state to save.
"""

import dataclasses

import numpy as np
from jaxtyping import Int

from t2t_jax.data.philox import permutation
from t2t_jax.data.rows import RowLayout

_WINDOW_BLOCKS = 8


@dataclasses.dataclass(frozen=True)
class RowOrder:
    """The order of the rows after the first `rows_done`, one shuffle window at a time."""

    layout: RowLayout
    seed: int
    rows_done: int

    @property
    def window_blocks(self) -> int:
        return min(_WINDOW_BLOCKS, self.layout.blocks)

    def window(self, number: int) -> tuple[Int[np.ndarray, " blocks"], Int[np.ndarray, " rows"]]:
        """Returns the blocks to concatenate, and the rows to take from them.

        Window 0 is the one that holds the next unread row.
        """
        window_rows = self.window_blocks * self.layout.block_rows
        first, skipped = divmod(self.rows_done, window_rows)
        window = first + number
        visits = range(window * self.window_blocks, (window + 1) * self.window_blocks)
        positions = (divmod(visit, self.layout.blocks) for visit in visits)
        blocks = [
            permutation(self.layout.blocks, self.seed, 2 * epoch)[i] for epoch, i in positions
        ]
        rows = permutation(window_rows, self.seed, 2 * window + 1)
        return np.array(blocks), rows if number else rows[skipped:]
