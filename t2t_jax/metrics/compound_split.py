"""BLEU by the paper's recipe. It reads higher than sacreBLEU, and is not comparable with it."""

import re
from collections.abc import Sequence

from t2t_jax.metrics.chunked import corpus_score

_HYPHEN = re.compile(r"(?<=\S)-(?=\S)")


def compound_split_bleu(
    hypotheses: Sequence[str], references: Sequence[Sequence[str]], language: str
) -> float:
    """Returns BLEU after normalising punctuation, Moses tokenisation and splitting at hyphens."""
    # Both are slow to import.
    from sacrebleu.metrics import BLEU
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    normaliser, tokenizer = MosesPunctNormalizer(), MosesTokenizer(language)

    def tokens(lines: Sequence[str]) -> list[str]:
        plain = map(normaliser.replace_unicode_punct, lines)
        tokenised = (tokenizer.tokenize(line, return_str=True) for line in plain)
        return [_HYPHEN.sub(" ##AT##-##AT## ", line) for line in tokenised]

    bleu = BLEU(tokenize="none", smooth_method="none", force=True)
    return corpus_score(bleu, tokens(hypotheses), [tokens(lines) for lines in references])
