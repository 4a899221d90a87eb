"""The stages of `accelerator.py`, and what they share."""
