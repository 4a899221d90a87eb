"""How much of a corpus a vocabulary cannot spell."""

import collections
import dataclasses
import logging
import unicodedata
from collections.abc import Sequence

from t2t_jax.data.vocabulary import Tokenizer
from t2t_jax.errors import require

log = logging.getLogger(__name__)

# Shares of characters, not of tokens: a whole sentence of unknown ones is a single token.
WARNED_ABOVE = 0.001
REFUSED_ABOVE = 0.5


@dataclasses.dataclass(frozen=True)
class UnknownShares:
    """The shares of one side that are unknown, and its commonest unknown characters."""

    tokens: float
    characters: float
    commonest: str

    def require_mostly_spelt(self, side: str) -> None:
        require(
            self.characters <= REFUSED_ABOVE,
            f"{self._finding(side)}, so the model would learn little but <unk>.\nName a model in "
            "train.init_from that knows this script, or leave that and data.vocab empty to learn "
            "a vocabulary.",
        )

    def report(self, side: str) -> None:
        log.info("%.2f%% of the %s tokens are unknown.", 100 * self.tokens, side)
        if self.characters > WARNED_ABOVE:
            log.warning("%s. The model can neither read nor write them.", self._finding(side))

    def _finding(self, side: str) -> str:
        return (
            f"The vocabulary cannot spell {self.characters:.1%} of the {side} characters, "
            f"such as {' '.join(self.commonest)}"
        )


class UnknownCounter:
    """Adds up one side of a corpus as it is tokenised."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._tokens = self._unknown_tokens = self._characters = 0
        self._suspects = collections.Counter[str]()  # of the sentences with an unknown token

    def add(self, sentences: Sequence[str], ids: Sequence[list[int]]) -> None:
        unknown = [tokens.count(self._tokenizer.unk_id) for tokens in ids]
        self._tokens += sum(map(len, ids)) - len(ids)  # without the end tokens
        self._unknown_tokens += sum(unknown)
        text = "".join(sentences)
        self._characters += len(text) - text.count(" ")
        suspects = "".join(s for s, count in zip(sentences, unknown, strict=True) if count)
        # An accent that is unknown alone may be known with its letter.
        self._suspects.update(unicodedata.normalize("NFC", suspects))

    def result(self) -> UnknownShares:
        suspects = [character for character, _ in self._suspects.most_common()]
        alone = zip(suspects, self._tokenizer.encode(suspects), strict=True)
        lost = [character for character, ids in alone if self._tokenizer.unk_id in ids]
        return UnknownShares(
            tokens=self._unknown_tokens / max(self._tokens, 1),
            characters=sum(self._suspects[c] for c in lost) / max(self._characters, 1),
            commonest="".join(lost[:10]),
        )
