"""TensorFlow, kept away from the accelerators, whose memory it would claim before JAX can."""

import os
from unittest import mock

# Importing it sets variables of the environment, which belongs to the user.
with mock.patch.dict(os.environ):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # of no use here, and announced on stderr
    import tensorflow as tf

__all__ = ["tf"]

for accelerator in ("GPU", "TPU"):
    if tf.config.list_physical_devices(accelerator):
        tf.config.set_visible_devices([], accelerator)
