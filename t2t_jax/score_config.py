"""How BLEU reads text. Model folders store this, so it stands below them and the metrics."""

import dataclasses

from t2t_jax.errors import require_choice

# The tokenisers of sacreBLEU that download nothing.
TOKENIZERS = ("auto", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab", "none")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreConfig:
    """The `score` section of a config, which a model folder keeps as its defaults.

    Args:
        tokenize: The sacreBLEU tokeniser for BLEU. "auto" is sacreBLEU's choice for the target
            language, or one that splits a script without spaces. "none" is for tokenised text.
        lowercase: Whether to ignore case.

    >>> ScoreConfig(lowercase=True).tokenize
    'auto'
    """

    tokenize: str = "auto"
    lowercase: bool = False

    def __post_init__(self) -> None:
        require_choice("tokenize", self.tokenize, TOKENIZERS)
