"""English to German image captions, raw and cased: 29,000 pairs, downloaded on first use."""

from ml_collections import ConfigDict

from t2t_jax.configs import tiny


def get_config() -> ConfigDict:
    config = tiny.get_config()
    config.data.train = "multi30k:train"
    config.data.valid = "multi30k:val"
    config.data.test = "multi30k:test_2016_flickr"
    config.data.vocab_size = 5000

    config.train.steps = 4500
    config.train.schedule = "linear"
    config.train.eval_every = 750
    config.decode.length_penalty = 1.0
    return config
