"""What outlives a process: checkpoints, their averages, and the model folder."""
