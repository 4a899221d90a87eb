"""Reads the same batches as `tf_feed` with NumPy alone, for a host without TensorFlow."""

import collections
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from etils import epath
from jaxtyping import Int, UInt16

from t2t_jax.data.order import RowOrder
from t2t_jax.data.rows import TOKEN, Batch, block_path

Item = TypeVar("Item")
Rows = UInt16[np.ndarray, "rows width"]


def feed(folder: epath.Path, order: RowOrder, rows: int, local_rows: slice) -> Iterator[Batch]:
    layout = order.layout
    block_shape = layout.block_rows, layout.source_length + layout.target_length

    def read_window(number: int) -> Rows:
        blocks, shuffled = order.window(number)
        files = (block_path(folder, block).read_bytes() for block in blocks)
        return np.vstack([np.frombuffer(x, TOKEN).reshape(block_shape) for x in files])[shuffled]

    def to_batch(tokens: Rows) -> Batch:
        source, target = np.hsplit(tokens[local_rows].astype(np.int32), [layout.source_length])
        segments = _segments(source, layout.source_eos_id), _segments(target, layout.target_eos_id)
        empty_rows = local_rows.stop - local_rows.start - len(source)
        return Batch(*(np.pad(x, [(0, empty_rows), (0, 0)]) for x in (source, target, *segments)))

    windows = _prefetched(map(read_window, itertools.count()), 1)
    return _prefetched(map(to_batch, _rebatched(windows, rows)), 4)


def _rebatched(windows: Iterator[Rows], rows: int) -> Iterator[Rows]:
    buffer = next(windows)
    while True:
        while len(buffer) < rows:
            buffer = np.vstack([buffer, next(windows)])
        yield buffer[:rows]
        buffer = buffer[rows:]


def _prefetched(items: Iterator[Item], ahead: int) -> Iterator[Item]:
    with ThreadPoolExecutor(1) as thread:
        pending = collections.deque(thread.submit(next, items) for _ in range(ahead))
        while True:
            pending.append(thread.submit(next, items))
            yield pending.popleft().result()


def _segments(
    tokens: Int[np.ndarray, "rows length"], eos_id: int
) -> Int[np.ndarray, "rows length"]:
    """Numbers each row's sentences from 1. The padding after the last end token gets 0."""
    ends = tokens == eos_id
    ends_before = ends.cumsum(1, dtype=np.int32) - ends
    return np.where(ends_before < ends.sum(1, keepdims=True), ends_before + 1, 0)
