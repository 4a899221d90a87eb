"""Corpora, vocabularies, packing and the input pipeline. `tf_feed` and `tfds` need TensorFlow."""
