"""The paper's base model on WMT14 English-French."""

from ml_collections import ConfigDict

from t2t_jax.configs import wmt14_ende_base


def get_config() -> ConfigDict:
    config = wmt14_ende_base.get_config()
    for split in ("train", "valid", "test"):
        config.data[split] = config.data[split].replace("de-en", "fr-en")
    config.data.target_lang = "fr"
    config.data.vocab_size = 32_000
    return config
