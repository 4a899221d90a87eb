"""Measures how much of a corpus is unknown to a vocabulary."""

import collections
import dataclasses
import logging
import re
import unicodedata
from collections.abc import Sequence

from t2t_jax.data.tokenizers.tokenizer import Tokenizer
from t2t_jax.errors import require

log = logging.getLogger(__name__)

# These are shares of characters, not of tokens: a run of unknown characters is a single token.
WARNED_ABOVE = 0.001
REFUSED_ABOVE = 0.5
_ASCII_OR_SPACE = re.compile(r"[\0-\x7f\s]+")


@dataclasses.dataclass(frozen=True)
class UnknownShares:
    """The shares of one side's tokens and characters that are unknown to the vocabulary."""

    tokens: float
    characters: float
    commonest: str  # the most frequent unknown characters
    rewritten: float = 0.0  # the share of characters that normalisation turns into others
    commonest_rewritten: str = ""

    def require_coverage(self, side: str) -> None:
        require(
            self.characters <= REFUSED_ABOVE,
            f"{self._summary(side)}, so the model would learn little but <unk>.\nWith "
            "train.init_from, set data.extend_vocab. Or leave that and data.vocab empty to learn a "
            "vocabulary.",
        )

    def report(self, side: str) -> None:
        log.info("%.2f%% of the %s tokens are unknown.", 100 * self.tokens, side)
        if self.rewritten:
            log.info(
                "The vocabulary rewrites %.2g%% of the %s characters, such as %s",
                100 * self.rewritten, side, " ".join(map(repr, self.commonest_rewritten)),
            )  # fmt: skip
        if self.characters > WARNED_ABOVE:
            log.warning("%s. The model can neither read nor write them.", self._summary(side))

    def _summary(self, side: str) -> str:
        return (
            f"The vocabulary cannot spell {self.characters:.1%} of the {side} characters, "
            f"such as {' '.join(self.commonest)}"
        )


class UnknownCounter:
    """A running count of the unknown tokens and characters on one side of a corpus."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._tokens = self._unknown_tokens = self._characters = 0
        # The characters of all sentences that have an unknown token.
        self._candidates = collections.Counter[str]()
        self._beyond_ascii = collections.Counter[str]()

    def add(self, sentences: Sequence[str], ids: Sequence[list[int]]) -> None:
        unknown = [tokens.count(self._tokenizer.unk_id) for tokens in ids]
        self._tokens += sum(map(len, ids)) - len(ids)  # without the end tokens
        self._unknown_tokens += sum(unknown)
        text = "".join(sentences)
        self._characters += len(text) - text.count(" ")
        if "<0x00>" not in self._tokenizer.ids:  # ours have bytes, and normalise nothing
            self._beyond_ascii.update(_ASCII_OR_SPACE.sub("", text))
        candidates = "".join(s for s, count in zip(sentences, unknown, strict=True) if count)
        # An accent that is unknown alone may be known with its letter.
        self._candidates.update(unicodedata.normalize("NFC", candidates))

    def result(self) -> UnknownShares:
        candidates = [character for character, _ in self._candidates.most_common()]
        encoded = zip(candidates, self._tokenizer.encode(candidates), strict=True)
        unknown = [character for character, ids in encoded if self._tokenizer.unk_id in ids]
        rewritten = self._tokenizer.rewrites([x for x, _ in self._beyond_ascii.most_common()])
        return UnknownShares(
            rewritten=sum(self._beyond_ascii[c] for c in rewritten) / max(self._characters, 1),
            commonest_rewritten="".join(rewritten[:10]),
            tokens=self._unknown_tokens / max(self._tokens, 1),
            characters=sum(self._candidates[c] for c in unknown) / max(self._characters, 1),
            commonest="".join(unknown[:10]),
        )
