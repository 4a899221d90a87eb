"""Multi30k as papers report it: lowercased and tokenised, and scored with no further tokenising."""

from ml_collections import ConfigDict

from t2t_jax.configs import multi30k


def get_config() -> ConfigDict:
    config = multi30k.get_config()
    config.data.train = "multi30k_tok:train"
    config.data.valid = "multi30k_tok:val"
    config.data.test = "multi30k_tok:test_2016_flickr"
    config.score.tokenize = "none"

    config.train.steps = 9000
    config.train.decay_steps = 9000
    config.train.eval_every = 1500
    config.train.checkpoint_every = 1500
    config.decode.beam_size = 8
    config.decode.length_penalty = 1.5
    return config
