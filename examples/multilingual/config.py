"""One small model for English to and from German and Chinese, on the files of split.py."""

from ml_collections import ConfigDict

from t2t_jax.configs import tiny

DIRECTIONS = [("en", "de", "de"), ("de", "en", "de"), ("en", "zh", "zh"), ("zh", "en", "zh")]


def corpora(split: str) -> list[dict[str, str]]:
    return [
        {"corpus": f"tatoeba/{split}.{file}.tsv", "source_lang": source, "target_lang": target}
        for source, target, file in DIRECTIONS
    ]


def get_config() -> ConfigDict:
    config = tiny.get_config()
    config.data.train = corpora("train")
    config.data.valid = corpora("valid")
    config.data.test = corpora("test")
    config.data.temperature = 5

    config.model.num_encoder_layers = 3
    config.model.num_decoder_layers = 2
    config.model.dropout = 0.1

    config.train.steps = 5000
    config.train.schedule = "linear"
    config.train.warmup_steps = 300
    config.train.eval_every = 1250
    config.decode.length_penalty = 1.0
    return config
