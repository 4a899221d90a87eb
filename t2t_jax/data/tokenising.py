"""Tokenises a corpus in one pass. The tokens stay on disk, and a few numbers per pair in memory."""

import itertools
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt64

from t2t_jax.data.coverage import UnknownCounter, UnknownShares
from t2t_jax.data.formats import Pair
from t2t_jax.data.rows import TOKEN, Side
from t2t_jax.data.selection import digests
from t2t_jax.data.vocabulary import Vocabulary

_CHUNK = 10_000


class Tokenised(NamedTuple):
    """The tokens of both sides of the training corpora, with each pair's hashes and origin."""

    source: Side
    target: Side
    digests: UInt64[np.ndarray, "pairs 2"]
    corpus: Int[np.ndarray, " pairs"]  # which of the corpora each pair is from
    unknown: dict[str, UnknownShares]  # by side


def tokenise(corpora: Iterator[Iterator[Pair]], vocabulary: Vocabulary, prefix: str) -> Tokenised:
    """Streams both sides' tokens into anonymous temporary files, and memory-maps those files."""
    tokenizers = (vocabulary.source, vocabulary.target)
    lengths: list[list[np.ndarray]] = [[np.zeros(0, np.int32)], [np.zeros(0, np.int32)]]
    hashes, origins = [digests([])], [np.zeros(0, np.int16)]
    counters = [UnknownCounter(tokenizer) for tokenizer in tokenizers]
    with tempfile.TemporaryFile() as source_file, tempfile.TemporaryFile() as target_file:
        files = (source_file, target_file)
        for number, pairs in enumerate(corpora):
            while chunk := list(itertools.islice(pairs, _CHUNK)):
                hashes.append(digests(chunk))
                origins.append(np.full(len(chunk), number, np.int16))
                prefixed = [
                    (source and vocabulary.source.prefixed(prefix, source), target)
                    for source, target in chunk
                ]
                for side, sentences in enumerate(zip(*prefixed, strict=True)):
                    ids = tokenizers[side].encode(sentences)
                    counters[side].add([pair[side] for pair in chunk], ids)
                    lengths[side].append(np.fromiter(map(len, ids), np.int32))
                    files[side].write(np.fromiter(itertools.chain(*ids), TOKEN).tobytes())
        sides = []
        for file, parts, tokenizer in zip(files, lengths, tokenizers, strict=True):
            file.write(bytes(TOKEN.itemsize))  # an empty file cannot be mapped
            file.flush()
            counts = np.concatenate(parts)
            tokens = np.memmap(file, TOKEN, "r")
            sides.append(Side(tokens, np.cumsum(counts) - counts, counts, tokenizer.pad_id))
    unknown = {"source": counters[0].result(), "target": counters[1].result()}
    return Tokenised(sides[0], sides[1], np.concatenate(hashes), np.concatenate(origins), unknown)
