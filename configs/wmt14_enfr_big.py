"""The paper's big model on WMT14 English-French."""

from ml_collections import ConfigDict

from t2t_jax.configs import wmt14_ende_big, wmt14_enfr_base


def get_config() -> ConfigDict:
    config = wmt14_ende_big.get_config()
    config.data = wmt14_enfr_base.get_config().data
    config.model.dropout = 0.1
    return config
