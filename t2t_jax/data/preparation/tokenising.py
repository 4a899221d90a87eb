"""Turns a training corpus into the tokens that are trained on, a chunk at a time."""

import collections
import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
from jaxtyping import Bool

from t2t_jax.data.config import DataConfig
from t2t_jax.data.corpora.formats import Pair, in_chunks
from t2t_jax.data.preparation.augmentation import Augmentation
from t2t_jax.data.preparation.coverage import UnknownCounter
from t2t_jax.data.preparation.digests import DigestSet, pair_digests, sentence_digests
from t2t_jax.data.preparation.tokens import Lengths, TokenPairs
from t2t_jax.data.rows import RowLayout
from t2t_jax.data.tokenizers.vocabulary import Vocabulary

# Added to both lengths, since "Yes." may rightly become five tokens.
_RATIO_SLACK = 5


def token_type(vocabulary: Vocabulary) -> np.dtype:
    return np.dtype(
        "<u2" if max(vocabulary.source.size, vocabulary.target.size) <= 2**16 else "<u4"
    )


class Tokenising:
    """One pass over a corpus, which counts what it drops and what the vocabulary lacks."""

    def __init__(self, vocabulary: Vocabulary, prefix: str, config: DataConfig, seed: int) -> None:
        self.vocabulary, self.seed, self._prefix, self._config = vocabulary, seed, prefix, config
        self._augmentation, self._generator = Augmentation.of(config), random.Random(seed)
        self._empty = [len(x.encode([""])[0]) for x in (vocabulary.source, vocabulary.target)]
        self.counts = collections.Counter[str]()
        self.unknown = {
            side: UnknownCounter(getattr(vocabulary, side)) for side in ("source", "target")
        }

    def stored(
        self, pairs: Iterable[Pair], layout: RowLayout, seen: DigestSet | None, kept: IO[bytes]
    ) -> Iterator[TokenPairs]:
        """Yields what is to be stored, and writes the digests of the kept sentences to `kept`."""
        for chunk in in_chunks(pairs):
            tokens, digests = self._plain(chunk), sentence_digests(chunk)
            usable = self._usable(
                empty=(tokens.lengths <= self._empty).any(1),
                repeated=seen.add(pair_digests(digests)) if seen else np.zeros(len(chunk), bool),
                lopsided=self._lopsided(tokens.lengths),
                too_long=(tokens.lengths > layout.lengths).any(1),
            )
            kept.write(digests[usable].tobytes())
            chunk = list(itertools.compress(chunk, usable))
            variants = (self._variant(chunk) for _ in range(self._augmentation.variants))
            for variant in variants if self._augmentation.variants else [tokens.take(usable)]:
                fitting = variant.take(np.flatnonzero((variant.lengths <= layout.lengths).all(1)))
                source_tokens, target_tokens = map(int, fitting.lengths.sum(0))
                self.counts.update(
                    mixed=len(fitting.lengths), source=source_tokens, target=target_tokens
                )
                yield fitting

    def lengths(self, sample: Sequence[Pair]) -> Lengths:
        """Returns the lengths that a sample's usable pairs would have in rows of any length."""
        lengths = self._plain(sample).lengths
        usable = (lengths > self._empty).all(1) & ~self._lopsided(lengths)
        return (self._variant(sample).lengths if self._augmentation.variants else lengths)[usable]

    def _usable(self, **flags_by_reason: Any) -> Bool[np.ndarray, " pairs"]:
        """Returns the pairs without a flag, and counts each other one for its first reason."""
        usable = np.ones_like(flags_by_reason["empty"])
        for reason, flags in flags_by_reason.items():
            self.counts[reason] += int((usable & flags).sum())
            usable &= ~flags
        self.counts["kept"] += int(usable.sum())
        return usable

    def _lopsided(self, lengths: Lengths) -> Bool[np.ndarray, " pairs"]:
        ratio = (lengths.max(1) + _RATIO_SLACK) / (lengths.min(1) + _RATIO_SLACK)
        return ratio > (self._config.max_length_ratio or np.inf)

    def _plain(self, pairs: Sequence[Pair]) -> TokenPairs:
        sources, targets = self._sides(pairs)
        ids = self.vocabulary.source.encode(sources), self.vocabulary.target.encode(targets)
        for side, counter in enumerate(self.unknown.values()):
            counter.add([pair[side] for pair in pairs], ids[side])
        return TokenPairs.of(*ids, token_type(self.vocabulary))

    def _variant(self, pairs: Sequence[Pair]) -> TokenPairs:
        sides = self._sides(
            self._augmentation.varied(pairs, self._generator, self._config.named_symbols)
        )
        dropout, tokenizers = (
            self._config.bpe_dropout,
            (self.vocabulary.source, self.vocabulary.target),
        )
        source_ids, target_ids = (
            tokenizer.sample(texts, dropout, int(self._generator.random() * 2**31))
            if dropout
            else tokenizer.encode(texts)
            for tokenizer, texts in zip(tokenizers, sides, strict=True)
        )
        return TokenPairs.of(source_ids, target_ids, token_type(self.vocabulary))

    def _sides(self, pairs: Sequence[Pair]) -> tuple[list[str], list[str]]:
        tokenizer = self.vocabulary.source
        # With our own tags, the config says the language, and a sentence's text cannot change it.
        prefixed = str.__add__ if tokenizer.needs_tag else tokenizer.prefixed
        sources = [source and prefixed(self._prefix, source) for source, _ in pairs]
        return sources, [target for _, target in pairs]
