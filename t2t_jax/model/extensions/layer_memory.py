"""Gives each decoder layer a memory of its own, from any of the encoder's layers."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from t2t_jax.layers.residual import Vectors
from t2t_jax.model.outputs import LayerMemory


class ParallelLayers(nnx.Module):
    """Decoder layer i of D attends to encoder layer ceil(i E / D) of E, counting from 1.

    So the two last layers always meet, and with equal depths layer i sees layer i (He et al. 2018).
    """

    def __init__(self, encoder_layers: int, decoder_layers: int) -> None:
        numbers = range(1, decoder_layers + 1)
        self.chosen = tuple((i * encoder_layers - 1) // decoder_layers for i in numbers)

    def __call__(self, layer_outputs: Sequence[Vectors]) -> LayerMemory:
        return jnp.stack([layer_outputs[index] for index in self.chosen], 1)


class WeightedLayers(nnx.Module):
    """Each decoder layer attends to its own learned mean of all layers (Bapna et al. 2018).

    The weights are a softmax, and start out equal.
    """

    def __init__(self, encoder_layers: int, decoder_layers: int) -> None:
        self.logits = nnx.Param(jnp.zeros((decoder_layers, encoder_layers)))

    def __call__(self, layer_outputs: Sequence[Vectors]) -> LayerMemory:
        outputs = jnp.stack(layer_outputs, 1)
        mixed = jnp.einsum("de,besm->bdsm", jax.nn.softmax(self.logits[...]), outputs)
        return mixed.astype(outputs.dtype)
