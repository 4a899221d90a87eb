"""Makes the same batches as `tf_feed` with NumPy alone, for a host without TensorFlow."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from t2t_jax.data.rows import Batch, RowLayout, Rows


def feed(steps: Iterator[Rows], layout: RowLayout, local_rows: slice) -> Iterator[Batch]:
    def to_batch(rows: Rows) -> Batch:
        tokens = rows[local_rows].astype(np.int32)
        source, target = np.hsplit(tokens, [layout.source_length])
        segments = _segments(source, layout.source_eos_id), _segments(target, layout.target_eos_id)
        empty_rows = local_rows.stop - local_rows.start - len(source)
        return Batch(*(np.pad(x, [(0, empty_rows), (0, 0)]) for x in (source, target, *segments)))

    return map(to_batch, steps)


def _segments(
    tokens: Int[np.ndarray, "rows length"], eos_id: int
) -> Int[np.ndarray, "rows length"]:
    """Numbers each row's sentences from 1. The padding after the last end token gets 0."""
    ends = tokens == eos_id
    ends_before = ends.cumsum(1, dtype=np.int32) - ends
    return np.where(ends_before < ends.sum(1, keepdims=True), ends_before + 1, 0)
