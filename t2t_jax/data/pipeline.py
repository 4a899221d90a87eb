"""The batches of a run. tf.data feeds them where TensorFlow is installed, and NumPy elsewhere."""

import importlib.util
from collections.abc import Iterator

from etils import epath

from t2t_jax.data.order import RowOrder
from t2t_jax.data.rows import Batch, RowLayout


def batches(
    folder: epath.Path,
    layout: RowLayout,
    *,
    rows: int,
    seed: int,
    steps_done: int = 0,
    local_rows: slice | None = None,
) -> Iterator[Batch]:
    """Yields endless batches of `rows` rows, of which this process keeps `local_rows`.

    Any part of `local_rows` beyond the end of the batch is filled with empty rows.
    """
    if importlib.util.find_spec("tensorflow"):
        from t2t_jax.data.tf_feed import feed
    else:
        from t2t_jax.data.numpy_feed import feed
    return feed(
        folder, RowOrder(layout, seed, steps_done * rows), rows, local_rows or slice(0, rows)
    )
