"""The arithmetic that training needs, and what known chips can do."""

import math
import re

from jax.sharding import Mesh

from t2t_jax.layers.attention import head_sizes
from t2t_jax.model import TransformerConfig
from t2t_jax.model.weights import weight_shapes

# The makers' dense bfloat16 peaks in TFLOP/s for one JAX device, by its kind. GPUs are SXM.
_PEAKS = {
    "TPU v2": 23,
    "TPU v3": 61.5,
    "TPU v4$": 275,
    "TPU v5( lite|e)": 197,
    "TPU v5p?$": 459,
    "TPU v6( lite|e)": 918,
    "TPU7x": 1153.5,
    "NVIDIA A100": 312,
    "NVIDIA H[12]00(?!.*(PCIe|NVL))": 989,
    "NVIDIA B200": 2250,
}


def flops_per_row(config: TransformerConfig, source_length: int, target_length: int) -> int:
    """Of the matrix products, forward and backward. Passes that repeat work do not count."""
    products = target_length * config.d_model * config.vocab_size
    for name, shape in weight_shapes(config).items():
        if name.endswith("kernel") and not name.startswith("length"):
            on_source = re.search(r"^encoder|cross_attention\.(key|value)", name)
            products += math.prod(shape) * (source_length if on_source else target_length)
    window = config.attention_window or math.inf
    scores = config.num_encoder_layers * source_length * min(source_length, 3 * window)
    own = min(target_length, (2 if config.autoregressive else 3) * window)
    scores += config.num_decoder_layers * target_length * (own + source_length)
    d_k, d_v = head_sizes(config.d_model, config.num_heads, config.d_k, config.d_v)
    # A product is 2 FLOPs forward, and twice that backward.
    return int(6 * (products + scores * config.num_heads * (d_k + d_v)))


def peak_flops(mesh: Mesh) -> float | None:
    """Per second, of all devices together. None for a chip that is not known."""
    kind = mesh.devices.flat[0].device_kind
    peaks = (peak for pattern, peak in _PEAKS.items() if re.match(pattern, kind))
    return next((1e12 * peak * mesh.size for peak in peaks), None)
