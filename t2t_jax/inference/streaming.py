"""Translates a file or standard input of any size, holding only a chunk of it."""

import itertools
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any

import jax
from tqdm import tqdm

from t2t_jax.data.compression import suffix
from t2t_jax.data.corpus import PAIRED, Corpus
from t2t_jax.data.outputs import STANDARD, require_safe_output, writing
from t2t_jax.data.text import decode_lines, read_sentences
from t2t_jax.errors import require
from t2t_jax.inference.translator import Translator
from t2t_jax.parallel.processes import is_leader

log = logging.getLogger(__name__)

# Enough to sort into full batches of like length.
_CHUNK_BATCHES = 64


def translate_file(
    translator: Translator,
    source: str | None,
    output: str | None,
    encoding: str,
    n_best: int | None = None,
    **decoding: Any,
) -> None:
    """Translates `source` into `output`, for which None and "-" are the standard streams."""
    n = 1 if n_best is None else n_best
    translator.n_best([], n, **decoding)  # checks the settings
    source, output = None if source == "-" else source, None if output in STANDARD else output
    require_safe_output(output, [source])
    require(source or jax.process_count() == 1, "Several processes need --input, for all to read.")

    batch_size = decoding.get("batch_size") or translator.batch_size
    typed = not source and sys.stdin.isatty()
    chunk_size = 1 if typed or batch_size == 1 else _CHUNK_BATCHES * batch_size
    lines, count = _input(source, encoding)
    quiet = typed or not is_leader() or (not output and sys.stdout.isatty())
    with (
        writing(output if is_leader() else os.devnull) as stream,
        tqdm(total=count, unit=" lines", disable=quiet or None, leave=False) as bar,
    ):
        chunks = iter(lambda: list(itertools.islice(lines, chunk_size)), [])
        numbers = itertools.count(1)
        for found in translator.translate_chunks(chunks, n_best, **decoding):
            for translations, number in zip(found, numbers, strict=False):
                for text, score in translations:
                    stream.write(
                        (f"{number}\t{score:.4f}\t{text}\n" if n_best else f"{text}\n").encode()
                    )
            stream.flush()
            bar.update(len(found))


def score_corpus(translator: Translator, corpus: Corpus, prefix: str | None) -> Iterator[float]:
    """Yields log P(target | source) of each pair, in order."""
    pairs, chunk_size = corpus.read(), _CHUNK_BATCHES * translator.batch_size
    while chunk := list(itertools.islice(pairs, chunk_size)):
        yield from translator.score(*zip(*chunk, strict=True), prefix=prefix)


def _input(name: str | None, encoding: str) -> tuple[Iterator[str], int | None]:
    if name is None:
        return decode_lines(sys.stdin.buffer, "Standard input", encoding), None
    if suffix(name) in PAIRED:
        log.warning("Each whole line of %s is translated, with all its columns.", name)
    # Counting the lines finds a bad one before the work starts. A pipe can be read only once.
    count = sum(1 for _ in read_sentences(name, encoding)) if os.path.isfile(name) else None
    return read_sentences(name, encoding), count
