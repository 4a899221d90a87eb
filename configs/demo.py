"""Spells English numbers in German. The corpus is synthetic, so there is nothing to download."""

from ml_collections import ConfigDict

from t2t_jax import default_config


def get_config() -> ConfigDict:
    config: ConfigDict = default_config()
    config.data.train = "numbers:train"
    config.data.valid = "numbers:valid"
    config.data.test = "numbers:test"
    config.data.vocab_size = 350
    config.data.vocab_type = "unigram"

    config.model.num_encoder_layers = 2
    config.model.num_decoder_layers = 2
    config.model.d_model = 64
    config.model.d_ff = 128
    config.model.num_heads = 4
    config.model.dropout = 0.0

    config.train.steps = 600
    config.train.batch_tokens = 1024
    config.train.learning_rate = 0.005
    config.train.warmup_steps = 150
    config.train.schedule = "linear"
    config.train.eval_every = 300
    config.train.checkpoint_every = 300

    config.score.tokenize = "char"  # a German number is one word, and has no word 4-grams
    return config
