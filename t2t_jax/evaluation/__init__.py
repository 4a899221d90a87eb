"""Scores translations and models, follows a run, and compares runs."""
