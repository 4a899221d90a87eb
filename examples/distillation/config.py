"""A small English-German model that trains in minutes, of which run.sh makes three."""

from ml_collections import ConfigDict

from t2t_jax.configs import multi30k


def get_config() -> ConfigDict:
    config = multi30k.get_config()
    config.model.num_encoder_layers = 3
    config.model.num_decoder_layers = 2
    config.model.dropout = 0.1

    config.train.steps = config.train.eval_every = 1000
    config.train.warmup_steps = 300
    return config
