"""The paper's objective, with two seams: what the decoder is shown, and what is added."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from t2t_jax.data.rows import Batch
from t2t_jax.model import Transformer
from t2t_jax.model.by_position import by_position, of_token
from t2t_jax.model.halves import Decoded, Encoded
from t2t_jax.training.loss import LossSums, output_loss
from t2t_jax.training.objectives.objective import StepContext


class Lesson(NamedTuple):
    shown: Int[Array, "rows length"]  # to the decoder, in place of the target
    asked: Bool[Array, "rows length"]  # the target tokens whose loss counts
    weight: float = 1.0  # of each, so that the loss stays a mean over all target tokens


Teacher = Callable[[Transformer, Encoded, Batch, StepContext], Lesson]
# A sum over the batch, which is added to the sum of the tokens' losses.
Penalty = Callable[[Transformer, Decoded], Float[Array, ""]]


def teacher_forcing(
    model: Transformer, source: Encoded, batch: Batch, context: StepContext
) -> Lesson:
    return Lesson(batch.target, batch.target_segments > 0)


@dataclasses.dataclass(frozen=True)
class Likelihood:
    smoothing: float
    teacher: Teacher = teacher_forcing
    penalties: Sequence[Penalty] = ()
    with_attention: bool = False  # whether a penalty reads the cross-attention
    output_loss: Callable[..., LossSums] = output_loss

    def __call__(self, model: Transformer, batch: Batch, context: StepContext) -> LossSums:
        keys, segments = context.dropout_keys, batch.target_segments
        source = model.run_encoder(batch.source, batch.source_segments, keys)
        shown, asked, weight = self.teacher(model, source, batch, context)
        decoded = model.run_decoder(source, shown, segments, keys, self.with_attention)
        loss, nll = self._cross_entropy(model, decoded, batch.target, asked)
        added = sum(penalty(model, decoded) for penalty in self.penalties)
        return LossSums(weight * loss + added, weight * nll, (segments > 0).sum(dtype=jnp.float32))

    def _cross_entropy(
        self, model: Transformer, decoded: Decoded, target: Array, asked: Array
    ) -> tuple[Array, Array]:
        """With smoothing and without. The paper's output layer has a faster form than others."""
        if not model.pointer:
            bias = None if model.output_bias is None else model.output_bias[...]
            inputs = decoded.features, model.output_table, target, asked, self.smoothing
            return self.output_loss(*inputs, bias=bias)[:2]
        right, mean = by_position(
            model, decoded, lambda scores, y: (of_token(scores, y), scores.mean(-1)), target
        )
        nll = -right.sum(where=asked)
        return (1 - self.smoothing) * nll - self.smoothing * mean.sum(where=asked), nll
