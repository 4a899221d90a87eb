"""How many sentences to translate at once, where the user has not said."""

from collections.abc import Sequence

from jax.sharding import Mesh

from t2t_jax.compatibility import Capability
from t2t_jax.decoding import DecodeConfig
from t2t_jax.layers.attention import head_sizes
from t2t_jax.model import TransformerConfig
from t2t_jax.model.support import supports
from t2t_jax.parallel.chips import chip_of
from t2t_jax.parallel.sharding import filled_rows

_ON_CPU = DecodeConfig.batch_size
_SENTENCES, _PATHS = 512, 1024  # on one accelerator, past which its matrix products gain little
_MEMORY_SHARE = 1 / 8  # validation has to fit beside a training run


def stored_batch_size(decode: DecodeConfig) -> int | None:
    """Returns the batch size that the user chose. Folders hold the default where nobody did."""
    return None if decode.batch_size == DecodeConfig.batch_size else decode.batch_size


def filling_batch_size(
    models: Sequence[TransformerConfig], mesh: Mesh, paths: int, width: int, capacity: int
) -> int:
    """Fills each device with sources of `width` tokens, whose paths grow to `capacity`."""
    chip, devices = chip_of(mesh), filled_rows(1, mesh)
    if chip.platform == "cpu":
        return _ON_CPU
    each = sum(bytes_per_sentence(model, paths, width, capacity) for model in models)
    most = max(1, int(min(_SENTENCES, _PATHS / paths, _MEMORY_SHARE * chip.memory / each)))
    return devices * 2 ** (most.bit_length() - 1)


def bytes_per_sentence(model: TransformerConfig, paths: int, width: int, capacity: int) -> int:
    """Adds up the largest arrays roughly, as if all were float32."""
    cache = bytes_per_slot(model) * (paths * capacity + width)
    rows = 1 if supports(model, Capability.CACHE) else paths  # or else it decodes whole rows
    layer = 2 * rows * width * (model.num_heads * width + model.d_ff)
    return cache + 4 * (layer + 4 * paths * model.vocab_size)


def bytes_per_slot(model: TransformerConfig) -> int:
    """Returns the size of one token's keys and values in all decoder layers, in float32."""
    key_and_value = sum(head_sizes(model.d_model, model.num_heads, model.d_k, model.d_v))
    return 4 * model.num_decoder_layers * model.num_heads * key_and_value
