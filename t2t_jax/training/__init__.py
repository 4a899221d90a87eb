"""The loss and the schedule, which any model can use. The step and the loop are internal."""

from t2t_jax.training.loss import LossSums, output_loss
from t2t_jax.training.schedule import paper_schedule, warmup_schedule

__all__ = ["LossSums", "output_loss", "paper_schedule", "warmup_schedule"]
