"""Fine-tunes with LoRA. Name the model in train.init_from, and your corpus in data.train."""

from ml_collections import ConfigDict

from t2t_jax.configs import finetune


def get_config() -> ConfigDict:
    config = finetune.get_config()
    config.train.lora_rank = 8
    config.train.learning_rate = 0.003
    return config
