"""What a step minimises. Each technique has a file, and only this one knows the switches."""

from collections.abc import Callable

from jax.sharding import Mesh

from t2t_jax.model import TransformerConfig
from t2t_jax.storage.model_folder import ModelSpec
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.loss import LossSums, output_loss
from t2t_jax.training.objectives import masking
from t2t_jax.training.objectives.guided_attention import GuidedAttention
from t2t_jax.training.objectives.likelihood import Likelihood, Penalty, Teacher, teacher_forcing
from t2t_jax.training.objectives.objective import Objective, StepContext
from t2t_jax.training.objectives.risk import MinimumRisk
from t2t_jax.training.objectives.scheduled_sampling import ScheduledSampling

__all__ = ["Objective", "StepContext", "make_objective"]


def make_objective(
    model: TransformerConfig,
    config: TrainConfig,
    mesh: Mesh,
    spec: ModelSpec | None,
    loss: Callable[..., LossSums] = output_loss,
) -> Objective:
    """Only minimum risk needs the description, to read its samples as text."""
    if config.objective == "risk":
        assert spec
        return MinimumRisk(config, spec, mesh)
    teacher: Teacher = teacher_forcing
    penalties: list[Penalty] = []
    if not model.autoregressive:
        teacher, penalties = masking.mask_at_random, [masking.length_loss]
    elif config.scheduled_sampling:
        ramp = config.scheduled_sampling_steps or config.warmup_steps
        teacher = ScheduledSampling(config.scheduled_sampling, ramp)
    if config.guided_attention:
        penalties.append(GuidedAttention(config.guided_attention))
    return Likelihood(config.label_smoothing, teacher, penalties, config.guided_attention > 0, loss)
