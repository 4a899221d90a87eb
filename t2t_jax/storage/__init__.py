"""Persistent storage: checkpoints, their averages, and the model folder."""
