"""Shuffles a corpus that does not fit in memory, by dealing its pairs into temporary files."""

import contextlib
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np

from t2t_jax.data.tokens import TokenPairs

_PILES = 64
_SHARD_PAIRS = 2**18  # beyond `_PILES` times this, a shard grows with the corpus


def shuffled(chunks: Iterable[TokenPairs], seed: int) -> Iterator[TokenPairs]:
    """Yields all pairs in shards. Each is shuffled, and has pairs from all over the corpus."""
    generator = np.random.default_rng(seed)
    with contextlib.ExitStack() as stack:
        piles = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(_PILES)]
        count = 0
        for chunk in chunks:
            numbers = count + np.arange(len(chunk.lengths))
            count += len(numbers)
            for index, pile in enumerate(piles):
                dealt = chunk.take(chosen := numbers % _PILES == index)
                pickle.dump((numbers[chosen], dealt.side(slice(2)), dealt.lengths), pile)
        shards = min(math.ceil(count / _SHARD_PAIRS), _PILES)
        for shard in range(shards):
            yield _gathered(piles[shard::shards], generator)


def _gathered(piles: Sequence[IO[bytes]], generator: np.random.Generator) -> TokenPairs:
    records = [record for pile in piles for record in _records(pile)]
    numbers, tokens, lengths = map(np.concatenate, zip(*records, strict=True))
    return TokenPairs.in_order(tokens, lengths).take(generator.permutation(np.argsort(numbers)))


def _records(pile: IO[bytes]) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields what was dealt to a pile, and then frees its room on the disk."""
    with pile:
        end = pile.tell()
        pile.seek(0)
        while pile.tell() < end:
            yield pickle.load(pile)
