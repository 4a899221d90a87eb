"""Corpora, vocabularies, packing and the input pipeline. `pipeline` and `tfds` need TensorFlow."""
