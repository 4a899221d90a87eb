"""The paper's constituency parser (section 6.3, Table 4). examples/parsing makes its corpus."""

from ml_collections import ConfigDict

from t2t_jax import default_config


def get_config() -> ConfigDict:
    config: ConfigDict = default_config()
    config.data.source_lang = "words"
    config.data.target_lang = "tree"
    config.data.vocab_size = 16_000

    config.model.num_encoder_layers = 4
    config.model.num_decoder_layers = 4
    config.model.d_model = 1024
    # The paper tuned both dropout rates, but does not give them. These values are tensor2tensor's.
    config.model.dropout = 0.2
    config.model.attention_dropout = 0.2

    config.decode.beam_size = 21
    config.decode.length_penalty = 0.3
    config.decode.extra_length = 300
    config.decode.max_source_length = 512  # a split sentence would give several trees
    config.score.tokenize = "none"
    return config
