"""The loss, the schedule, the training step and the loop around it."""
