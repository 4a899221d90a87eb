"""Corpora, vocabularies, packing and the input pipeline. Only `pipeline` imports TensorFlow."""
