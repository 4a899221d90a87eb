"""Links the words of two sentences by a model's cross-attention (Chen et al. 2020)."""

import functools
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Float

from t2t_jax.data.tokenizers.tokenizer import Tokenizer
from t2t_jax.data.tokenizers.vocabulary import Vocabulary
from t2t_jax.inference.batching import Ids
from t2t_jax.inference.engine import Engine
from t2t_jax.languages import NO_SPACES
from t2t_jax.model import TransformerConfig
from t2t_jax.model.support import supports

Span = tuple[int, int]
# The share of the target word's attention that the source word gets, times the reverse.
Strengths = Float[np.ndarray, "target_words source_words"]

STRONG = 0.2
_HEADS, _AT_ONCE = 8, 1024
_CHARACTER = regex.compile(rf"(?=[{NO_SPACES}])\X|[^{NO_SPACES}]+")


class Side(NamedTuple):
    """A sentence with its tokens, and the words to link."""

    text: str
    ids: Ids
    words: list[Span]

    def shares(self, tokenizer: Tokenizer) -> Float[np.ndarray, "tokens words"]:
        """Returns how much of each token belongs to each word. A prefix belongs to none."""
        starts, ends = np.array(tokenizer.spans(self.text, self.ids)).T
        words: np.ndarray = np.array(self.words, int).reshape(-1, 2)
        overlap = np.minimum(ends[:, None], words[:, 1]) - np.maximum(starts[:, None], words[:, 0])
        overlap = overlap.clip(0)
        # A lone space, or a character's first bytes, go with what follows.
        following = (words[:, 1] <= starts[:, None]).sum(1, keepdims=True) == np.arange(len(words))
        is_text = (ends >= words[:1, 0].sum()) & (np.arange(len(ends)) >= len(tokenizer.first_ids))
        overlap += following * (is_text & (starts == ends))[:, None]
        return overlap / overlap.sum(1, keepdims=True).clip(1)


def words_of(text: str) -> list[Span]:
    """Splits at spaces. A text without any is split into the characters of an unspaced script.

    >>> words_of("Ja, gut."), words_of("我有12个")
    ([(0, 3), (4, 8)], [(0, 1), (1, 2), (2, 4), (4, 5)])
    """
    spans = [word.span() for word in regex.finditer(r"[^\s\x1c-\x1f]+", text)]
    return [x.span() for x in _CHARACTER.finditer(text, *spans[0])] if len(spans) == 1 else spans


def links(strengths: Strengths) -> list[tuple[int, int]]:
    """Returns (source, target) for each target word whose best link is strong, or mutual."""
    if not strengths.size:
        return []
    best, back = strengths.argmax(1).tolist(), strengths.argmax(0)
    return sorted((i, j) for j, i in enumerate(best) if back[i] == j or strengths[j, i] > STRONG)


class Aligner:
    """Aligns pairs in one direction of a model. Its sources begin with `prefix`."""

    def __init__(
        self,
        engine: Engine,
        model: TransformerConfig,
        vocabulary: Vocabulary,
        prefix: str,
        batch_size: int | None,
    ) -> None:
        self.vocabulary, self._prefix = vocabulary, prefix
        self._engine, self._model, self._batch_size = engine, model, batch_size

    def __call__(self, pairs: Sequence[tuple[Side, Side]]) -> Iterator[Strengths]:
        for first in range(0, len(pairs), _AT_ONCE):
            some = pairs[first : first + _AT_ONCE]
            for (source, target), weights in zip(some, self._attention(some), strict=True):
                x = self._by_word(source, target, weights) + 1e-9
                yield x * x / x.sum(0) / x.sum(1, keepdims=True)

    def log_probs(self, pairs: Sequence[tuple[Side, Side]]) -> list[Float[np.ndarray, " words"]]:
        """Returns the log-probability of each target word."""
        found = self._engine.token_log_probs(*_ids(pairs), self._batch_size)
        return [
            x @ y.shares(self.vocabulary.target) for x, (_, y) in zip(found, pairs, strict=True)
        ]

    def _by_word(self, source: Side, target: Side, weights: np.ndarray) -> np.ndarray:
        """Sums attention over a source word's tokens, and averages it over a target word's."""
        shares = target.shares(self.vocabulary.target)
        return (
            (shares / shares.sum(0).clip(1e-9)).T @ weights @ source.shares(self.vocabulary.source)
        )

    def _attention(self, pairs: Sequence[tuple[Side, Side]]) -> list[np.ndarray]:
        sources, targets = _ids(pairs)
        if not supports(self._model, "ATTENTION_WEIGHTS"):  # then words keep their order
            places = [[np.linspace(0, 1, len(x)) for x in side] for side in (sources, targets)]
            return [np.exp(-2 * len(x) * abs(y[:, None] - x)) for x, y in zip(*places, strict=True)]
        shifts, heads = zip(*self._heads, strict=True)

        def mean(weights: np.ndarray) -> np.ndarray:
            return np.mean([np.roll(x, -n, 0) for x, n in zip(weights, shifts, strict=True)], 0)

        return self._engine.cross_attention(heads, sources, targets, self._batch_size, mean)

    @functools.cached_property
    def _heads(self) -> list[tuple[int, tuple[int, int]]]:
        """Returns the (shift, head) that best find each number in a shuffled list of them.

        With a shift of 1, a head is read where the target token is the decoder's input.
        """
        layers = range(self._model.num_decoder_layers)
        heads = list(itertools.product(layers, range(self._model.num_heads)))
        generator = random.Random(0)
        source, target = self.vocabulary.source, self.vocabulary.target
        lists = [generator.sample(range(10, 99), 8) for _ in range(8)]
        orders = [generator.sample(range(8), 8) for _ in lists]
        pairs = [
            (_listed(source, self._prefix, x), _listed(target, "", [x[i] for i in order]))
            for x, order in zip(lists, orders, strict=True)
        ]
        found = self._engine.cross_attention(heads, *_ids(pairs), self._batch_size)
        scores = np.zeros((2, len(heads)))
        for pair, order, weights in zip(pairs, orders, found, strict=True):
            shifted = np.stack([weights, np.roll(weights, -1, 1)])
            scores += self._by_word(*pair, shifted)[..., range(8), order].sum(-1)
        best = (-scores.ravel()).argsort(kind="stable")[: min(_HEADS, len(heads) // 2 + 1)]
        return [(int(i) // len(heads), heads[i % len(heads)]) for i in sorted(best)]


def _listed(tokenizer: Tokenizer, prefix: str, numbers: list[int]) -> Side:
    text = tokenizer.prefixed(prefix, listed := ", ".join(map(str, numbers)))
    starts = range(len(text) - len(listed), len(text), 4)
    return Side(text, tokenizer.encode([text])[0], [(start, start + 2) for start in starts])


def _ids(pairs: Sequence[tuple[Side, Side]]) -> tuple[list[Ids], list[Ids]]:
    return [source.ids for source, _ in pairs], [target.ids for _, target in pairs]
