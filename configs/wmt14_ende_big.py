"""The paper's big model on WMT14 English-German."""

from ml_collections import ConfigDict

from t2t_jax.configs import wmt14_ende_base


def get_config() -> ConfigDict:
    config = wmt14_ende_base.get_config()
    config.model.d_model = 1024
    config.model.d_ff = 4096
    config.model.num_heads = 16
    config.model.dropout = 0.3

    config.train.steps = 300_000
    config.train.average_every = 600  # ten minutes, at the paper's one second per step
    config.train.average_last = 20
    return config
