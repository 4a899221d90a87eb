"""Fine-tunes a pretrained model. Name it in train.init_from, and your corpus in data.train."""

from ml_collections import ConfigDict

from t2t_jax import default_config


def get_config() -> ConfigDict:
    config: ConfigDict = default_config()
    config.train.init_from = "google-t5/t5-small"
    config.train.steps = 1000
    config.train.batch_tokens = 2048
    config.train.learning_rate = 0.0003
    config.train.warmup_steps = 100
    config.train.clip_norm = 1.0
    config.train.log_every = 10
    config.train.eval_every = 250
    config.train.checkpoint_every = 250
    config.train.keep_checkpoints = 2
    config.decode.split_sentences = None  # inherit the pretrained model's setting
    return config
