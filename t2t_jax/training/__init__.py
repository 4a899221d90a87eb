"""The loss and the schedule, which any model can use. `t2t_jax.train` runs the rest."""

from t2t_jax.training.extensions.guided_attention import guided_attention
from t2t_jax.training.loss import LossSums, output_loss
from t2t_jax.training.schedule import paper_schedule, warmup_schedule

__all__ = ["LossSums", "guided_attention", "output_loss", "paper_schedule", "warmup_schedule"]
