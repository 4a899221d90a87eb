"""What a step minimises. Only this file turns the options of training into parts."""

from collections.abc import Callable

from jax.sharding import Mesh

from t2t_jax.compatibility import Traits
from t2t_jax.data.rows import Batch
from t2t_jax.model import Transformer
from t2t_jax.storage.model_folder import ModelSpec
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.extensions.guided_attention import GuidedAttention
from t2t_jax.training.extensions.input_noise import InputNoise
from t2t_jax.training.extensions.risk import MinimumRisk
from t2t_jax.training.extensions.scheduled_sampling import ScheduledSampling
from t2t_jax.training.likelihood import InputPolicy, Likelihood, reference_inputs
from t2t_jax.training.loss import LossSums, output_loss
from t2t_jax.training.step_context import StepContext

# The step divides the loss by the tokens, once both are summed over devices and micro-batches.
Objective = Callable[[Transformer, Batch, StepContext], LossSums]


def make_objective(
    config: TrainConfig,
    mesh: Mesh,
    spec: ModelSpec | None,
    fused_loss: Callable[..., LossSums] = output_loss,
) -> Objective:
    """Makes the config's objective. Only minimum risk needs `spec`, to read its samples as text."""
    if config.objective == "risk":
        assert spec
        return MinimumRisk(config, spec, mesh)
    inputs: InputPolicy = reference_inputs
    if config.scheduled_sampling:
        ramp = config.scheduled_sampling_steps or config.warmup_steps
        inputs = ScheduledSampling(config.scheduled_sampling, ramp)
    if config.input_noise:
        inputs = InputNoise(config.input_noise, inputs)
    penalty = GuidedAttention(config.guided_attention) if config.guided_attention else None
    return Likelihood(config.label_smoothing, inputs, penalty, fused_loss)


def objective_traits(config: TrainConfig) -> dict[str, Traits]:
    """Returns the traits of each extension that is on, by the setting that turns it on."""
    extensions = [
        ("train.objective=risk", config.objective == "risk", MinimumRisk.traits),
        ("train.scheduled_sampling", config.scheduled_sampling, ScheduledSampling.traits),
        ("train.input_noise", config.input_noise, InputNoise.traits),
        ("train.guided_attention", config.guided_attention, GuidedAttention.traits),
    ]
    return {label: traits for label, on, traits in extensions if on}
