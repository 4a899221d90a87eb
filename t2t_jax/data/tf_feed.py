"""Reads batches with tf.data, whose threads do not compete with the training loop for the GIL."""

from collections.abc import Iterator

from etils import epath

from t2t_jax.data.order import RowOrder
from t2t_jax.data.rows import Batch, block_path
from t2t_jax.data.tensorflow_on_cpu import tf
from t2t_jax.files import is_remote


def feed(folder: epath.Path, order: RowOrder, rows: int, local_rows: slice) -> Iterator[Batch]:
    layout = order.layout
    width = layout.source_length + layout.target_length
    paths = tf.constant([str(block_path(folder, block)) for block in range(layout.blocks)])
    read_file = _read_object if is_remote(folder) else tf.io.read_file

    def read_window(number: tf.Tensor) -> tf.Tensor:
        blocks, shuffled = tf.numpy_function(
            lambda number: order.window(int(number)), [number], [tf.int64, tf.int64]
        )
        files = tf.stack([read_file(paths[blocks[i]]) for i in range(order.window_blocks)])
        tokens = tf.io.decode_raw(files, tf.uint16)
        window = tf.reshape(tokens, [order.window_blocks * layout.block_rows, width])
        return tf.gather(window, tf.reshape(shuffled, [-1]))

    def to_batch(tokens: tf.Tensor) -> Batch:
        tokens = tf.cast(tokens[local_rows], tf.int32)
        source, target = tf.split(tokens, [layout.source_length, layout.target_length], axis=1)
        segments = _segments(source, layout.source_eos_id), _segments(target, layout.target_eos_id)
        empty_rows = local_rows.stop - local_rows.start - tokens.shape[0]
        return Batch(*(tf.pad(x, [[0, empty_rows], [0, 0]]) for x in (source, target, *segments)))

    # Parallel maps read ahead in place of `prefetch`, which warns of "SEVERE STARVATION"
    # whenever an element waits ten seconds to be consumed, as a window often does.
    dataset = (
        tf.data.Dataset.counter()
        .map(read_window, num_parallel_calls=1)
        .rebatch(rows, drop_remainder=True)
        .map(to_batch, num_parallel_calls=4)
    )
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options).as_numpy_iterator()


def _read_object(path: tf.Tensor) -> tf.Tensor:
    """Reads a bucket object with the client and credentials that wrote it, not TensorFlow's."""
    content = tf.numpy_function(
        lambda name: epath.Path(name.decode()).read_bytes(), [path], tf.string
    )
    return tf.reshape(content, [])


def _segments(tokens: tf.Tensor, eos_id: int) -> tf.Tensor:
    """Numbers each row's sentences from 1. The padding after the last end token gets 0."""
    ends = tf.cast(tokens == eos_id, tf.int32)
    has_end_ahead = tf.cumsum(ends, axis=1, reverse=True) > 0
    return tf.where(has_end_ahead, tf.cumsum(ends, axis=1, exclusive=True) + 1, 0)
