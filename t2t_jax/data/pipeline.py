"""The batches of a run. tf.data feeds them where TensorFlow is installed, and NumPy elsewhere."""

import collections
import importlib.util
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from t2t_jax.data.order import Mixture, mixed_rows
from t2t_jax.data.rows import Batch

_AHEAD = 4


def batches(
    mixture: Mixture, *, rows: int, seed: int, steps_done: int = 0, local_rows: slice | None = None
) -> Iterator[Batch]:
    """Yields endless batches of `rows` rows, of which this process keeps `local_rows`.

    Any part of `local_rows` beyond the end of the batch is filled with empty rows.
    """
    if importlib.util.find_spec("tensorflow"):
        from t2t_jax.data.tf_feed import feed
    else:
        from t2t_jax.data.numpy_feed import feed
    steps = mixed_rows(mixture, rows, seed, steps_done)
    return _prefetched(feed(steps, mixture.layout, local_rows or slice(0, rows)))


def _prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    with ThreadPoolExecutor(1) as thread:
        pending = collections.deque(thread.submit(next, batches) for _ in range(_AHEAD))
        while True:
            pending.append(thread.submit(next, batches))
            yield pending.popleft().result()
