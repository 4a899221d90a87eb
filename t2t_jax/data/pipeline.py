"""The tf.data pipeline. The batch of step N depends on the corpus, the seed and N alone.

Each epoch visits the blocks in a new order. That endless sequence is cut into windows of a few
blocks, and each window's rows are shuffled. Both orders are functions of the seed and a counter,
so the pipeline can start at any step at once, and has no state to save.
"""

from collections.abc import Iterator

from etils import epath

from t2t_jax.data.rows import Batch, RowLayout, block_path
from t2t_jax.data.tensorflow_on_cpu import tf
from t2t_jax.files import is_remote

_WINDOW_BLOCKS = 8


def batches(
    folder: epath.Path,
    layout: RowLayout,
    *,
    rows: int,
    seed: int,
    steps_done: int = 0,
    own_rows: slice | None = None,
) -> Iterator[Batch]:
    """Endless batches of `rows` rows, of which this process keeps `own_rows`.

    Where `own_rows` reaches past the batch, the rows are empty.
    """
    own_rows = own_rows or slice(0, rows)
    paths = tf.constant([str(block_path(folder, block)) for block in range(layout.blocks)])
    read_file = _read_object if is_remote(folder) else tf.io.read_file
    window_blocks = min(_WINDOW_BLOCKS, layout.blocks)
    window_rows = window_blocks * layout.block_rows
    first_window, skipped = divmod(steps_done * rows, window_rows)

    def permutation(size: int, counter: tf.Tensor) -> tf.Tensor:
        key = tf.stack([tf.constant(seed, tf.int64), counter])
        noise = tf.random.stateless_uniform([size], key, 0, 2**31 - 1, tf.int32, alg="philox")
        return tf.argsort(noise, stable=True)

    def read_block(visit: tf.Tensor) -> tf.Tensor:
        block = permutation(layout.blocks, 2 * (visit // layout.blocks))[visit % layout.blocks]
        tokens = tf.io.decode_raw(read_file(paths[block]), tf.uint16)
        return tf.reshape(tokens, [layout.block_rows, layout.source_length + layout.target_length])

    def shuffle_window(window: tf.Tensor, blocks: tf.Tensor) -> tf.Tensor:
        start = tf.where(window == first_window, skipped, 0)
        order = permutation(window_rows, 2 * window + 1)[start:]
        return tf.gather(tf.reshape(blocks, [window_rows, blocks.shape[-1]]), order)

    def to_batch(tokens: tf.Tensor) -> Batch:
        tokens = tf.cast(tokens[own_rows], tf.int32)
        source, target = tf.split(tokens, [layout.source_length, layout.target_length], axis=1)
        segments = _segments(source, layout.source_eos_id), _segments(target, layout.target_eos_id)
        empty_rows = own_rows.stop - own_rows.start - tokens.shape[0]
        return Batch(*(tf.pad(x, [[0, empty_rows], [0, 0]]) for x in (source, target, *segments)))

    dataset = (
        tf.data.Dataset.counter(first_window * window_blocks)
        .map(read_block)
        .batch(window_blocks, drop_remainder=True)
        .enumerate(first_window)
        .map(shuffle_window)
        .prefetch(1)
        .rebatch(rows, drop_remainder=True)
        .map(to_batch)
        .prefetch(4)
    )
    return dataset.as_numpy_iterator()


def _read_object(path: tf.Tensor) -> tf.Tensor:
    """By the same client and credentials that wrote it, which TensorFlow's own need not be."""
    content = tf.numpy_function(
        lambda name: epath.Path(name.decode()).read_bytes(), [path], tf.string
    )
    return tf.reshape(content, [])


def _segments(tokens: tf.Tensor, eos_id: int) -> tf.Tensor:
    """Each end token closes a sentence. What follows the last one is padding."""
    ends = tf.cast(tokens == eos_id, tf.int32)
    has_end_ahead = tf.cumsum(ends, axis=1, reverse=True) > 0
    return tf.where(has_end_ahead, tf.cumsum(ends, axis=1, exclusive=True) + 1, 0)
