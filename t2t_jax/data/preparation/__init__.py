"""Turns corpora into a vocabulary and packed rows, once for each work folder."""
