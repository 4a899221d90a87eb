"""The paper's objective: the label-smoothed cross-entropy of each target token (section 5.4)."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from t2t_jax.data.rows import Batch
from t2t_jax.errors import require
from t2t_jax.model import DecoderOutput, EncoderOutput, Transformer
from t2t_jax.model.decoder_kind import TrainingInputs
from t2t_jax.model.outputs import by_position, of_token
from t2t_jax.model.support import supports
from t2t_jax.training.loss import LossSums
from t2t_jax.training.step import Figures, StepContext

# Chooses what the decoder is given in place of the target.
InputPolicy = Callable[[Transformer, EncoderOutput, Batch, StepContext], TrainingInputs]
# Returns a sum over the batch, which is added to the loss.
ExtraLoss = Callable[[Transformer, Batch, DecoderOutput], Float[Array, ""]]


def reference_inputs(
    model: Transformer, source: EncoderOutput, batch: Batch, context: StepContext
) -> TrainingInputs:
    """Gives the decoder the reference, in the way that its kind is trained on."""
    return model.decoder_kind.training_inputs(
        batch.target, batch.target_segments, model.config.pad_id, context.sampling_keys
    )


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """Extensions may change what the decoder is given, and add losses of their own."""

    smoothing: float
    inputs: InputPolicy
    extra_losses: list[tuple[str, ExtraLoss]]
    with_attention: bool  # whether those read it
    fused_loss: Callable[..., LossSums]

    def __call__(
        self, model: Transformer, batch: Batch, context: StepContext
    ) -> tuple[LossSums, Figures]:
        keys, segments = context.dropout_keys, batch.target_segments
        source = model.run_encoder(batch.source, batch.source_segments, keys)
        tokens, counted, weight = self.inputs(model, source, batch, context)
        wanted = {"with_attention": True} if self.with_attention else {}
        decoded = model.run_decoder(source, tokens, segments, keys, **wanted)
        loss, nll = self._cross_entropy(model, decoded, batch.target, counted)

        extra = model.decoder_kind.extra_losses(decoded)
        figures, is_token = {}, source.segments > 0
        for name, term in source.terms.items():
            if name.endswith("_loss"):
                extra[name] = term.sum(where=is_token)
            else:
                figures[f"mean_{name}"] = jnp.stack([term.sum(where=is_token), is_token.sum()])
        for name, own in self.extra_losses:
            require(
                name not in extra | figures,
                f"The log has a figure named {name} already. Rename yours.",
            )
            extra[name] = own(model, batch, decoded)
        count = (segments > 0).sum(dtype=jnp.float32)
        for name, total in extra.items():
            require(jnp.shape(total) == (), f"{name} must return one number: a sum over the batch.")
            figures[name] = jnp.stack([total, count])
        return LossSums(weight * loss + sum(extra.values()), weight * nll, count), figures

    def _cross_entropy(
        self, model: Transformer, decoded: DecoderOutput, target: Array, counted: Array
    ) -> tuple[Array, Array]:
        """Returns the summed loss with smoothing and without it."""
        if supports(model.config, "FUSED_LOSS"):
            bias = None if model.output_bias is None else model.output_bias[...]
            inputs = decoded.features, model.output_table, target, counted, self.smoothing
            return self.fused_loss(*inputs, bias=bias)[:2]
        right, mean = by_position(
            model, decoded, lambda scores, y: (of_token(scores, y), scores.mean(-1)), target
        )
        nll = -right.sum(where=counted)
        return (1 - self.smoothing) * nll - self.smoothing * mean.sum(where=counted), nll
