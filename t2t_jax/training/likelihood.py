"""The paper's objective: the label-smoothed cross-entropy of each target token (section 5.4)."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t_jax.compatibility import Capability
from t2t_jax.data.rows import Batch
from t2t_jax.model import DecoderOutput, EncoderOutput, Transformer
from t2t_jax.model.by_position import by_position, of_token
from t2t_jax.model.decoder_kind import TrainingInputs
from t2t_jax.model.support import supports
from t2t_jax.training.loss import LossSums, output_loss
from t2t_jax.training.step_context import StepContext

# Chooses what the decoder is given in place of the target.
InputPolicy = Callable[[Transformer, EncoderOutput, Batch, StepContext], TrainingInputs]
# Reads the decoder's attention, and returns a sum over the batch that is added to the loss.
AttentionPenalty = Callable[[DecoderOutput], Float[Array, ""]]


def reference_inputs(
    model: Transformer, source: EncoderOutput, batch: Batch, context: StepContext
) -> TrainingInputs:
    """Gives the decoder the reference, in the way that its kind is trained on."""
    return model.decoder_kind.training_inputs(
        batch.target, batch.target_segments, model.config.pad_id, context.sampling_keys
    )


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """Extensions may change what the decoder is given, and add a penalty on its attention."""

    smoothing: float
    inputs: InputPolicy = reference_inputs
    penalty: AttentionPenalty | None = None
    fused_loss: Callable[..., LossSums] = output_loss

    def __call__(self, model: Transformer, batch: Batch, context: StepContext) -> LossSums:
        keys, segments = context.dropout_keys, batch.target_segments
        source = model.run_encoder(batch.source, batch.source_segments, keys)
        tokens, counted, weight = self.inputs(model, source, batch, context)
        wanted = {"with_attention": True} if self.penalty else {}
        decoded = model.run_decoder(source, tokens, segments, keys, **wanted)
        loss, nll = self._cross_entropy(model, decoded, batch.target, counted)
        added = model.decoder_kind.auxiliary_loss(decoded)
        if source.halting:
            added += source.halting.loss.sum(where=source.segments > 0)
        if self.penalty:
            added += self.penalty(decoded)
        return LossSums(weight * loss + added, weight * nll, (segments > 0).sum(dtype=jnp.float32))

    def _cross_entropy(
        self, model: Transformer, decoded: DecoderOutput, target: Array, counted: Array
    ) -> tuple[Array, Array]:
        """Returns the summed loss with smoothing and without it."""
        if supports(model.config, Capability.FUSED_LOSS):
            bias = None if model.output_bias is None else model.output_bias[...]
            inputs = decoded.features, model.output_table, target, counted, self.smoothing
            return self.fused_loss(*inputs, bias=bias)[:2]
        right, mean = by_position(
            model, decoded, lambda scores, y: (of_token(scores, y), scores.mean(-1)), target
        )
        nll = -right.sum(where=counted)
        return (1 - self.smoothing) * nll - self.smoothing * mean.sum(where=counted), nll
