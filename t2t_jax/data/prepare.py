"""Tokenises and packs a corpus once, into a folder that is reused while its inputs are unchanged.

There are two stages, the vocabulary and the rows. Each removes its manifest first and writes it
last, so that an interrupted stage is never taken for finished.
"""

import dataclasses
import itertools
import logging
import math
import random
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from etils import epath
from tqdm import tqdm

from t2t_jax.data.config import MAX_VOCAB_SIZE, DataConfig
from t2t_jax.data.corpus import Corpus
from t2t_jax.data.formats import Pair
from t2t_jax.data.packing import Lengths, fit_row_lengths, pack
from t2t_jax.data.rows import BLOCK_ROWS, TOKEN, RowLayout, Side, block_path, write_blocks
from t2t_jax.data.vocabulary import Tokenizer, Vocabulary
from t2t_jax.errors import require
from t2t_jax.files import read_json, write_json

log = logging.getLogger(__name__)

# More than this hardly changes a vocabulary, and SentencePiece holds all of it in memory.
VOCABULARY_SAMPLE = 500_000
_CHUNK = 10_000
_SUMMARY = (
    "Kept {kept:,} pairs; dropped {empty:,} empty and {too_long:,} too long. {rows:,} rows of "
    "{source_length} + {target_length} tokens, {source_fill:.1%} and {target_fill:.1%} full"
)


class Preparation:
    """One corpus, on its way into one folder."""

    def __init__(self, corpus: Corpus, config: DataConfig, seed: int, folder: epath.Path) -> None:
        self.corpus, self.config, self.seed, self.folder = corpus, config, seed, folder
        self._text_inputs = {
            "the training corpus": corpus.fingerprint(),
            "data.source_lang": config.source_lang,
            "data.target_lang": config.target_lang,
            "data.encoding": config.encoding,
        }

    def vocabulary_changes(self) -> list[str]:
        """How the vocabulary that is asked for differs from the one in the folder, if any."""
        if not (stored := self._manifest("vocabulary")):
            return []
        if given := given_vocabulary(self.config):
            return [] if given.fingerprint == stored["fingerprint"] else ["data.vocab differs"]
        if not stored["inputs"]:
            return ["data.vocab was set, and is now empty"]
        return [
            f"{key} has changed"
            if key == "the training corpus"
            else f"{key} was {old}, is now {new}"
            for key, new in self._vocabulary_inputs().items()
            if (old := stored["inputs"].get(key, new)) != new
        ]

    def vocabulary(self) -> Vocabulary:
        if self._manifest("vocabulary") and not self.vocabulary_changes():
            return Vocabulary.load(self.folder)
        given = given_vocabulary(self.config)
        vocabulary = given or self._learn_vocabulary()
        (self.folder / "vocabulary.json").unlink(missing_ok=True)
        vocabulary.save(self.folder)
        inputs = {} if given else self._vocabulary_inputs()
        write_json(
            self.folder / "vocabulary.json",
            {"inputs": inputs, "fingerprint": vocabulary.fingerprint},
        )
        return vocabulary

    def rows(self, vocabulary: Vocabulary) -> RowLayout:
        inputs = self._text_inputs | {
            "vocabulary": vocabulary.fingerprint,
            "data.row_length": self.config.row_length,
            "seed": self.seed,
        }
        manifest = self._manifest("rows")
        if (
            manifest
            and manifest["inputs"] == inputs
            and self._whole(RowLayout(**manifest["layout"]))
        ):
            log.info("Reusing the prepared corpus in %s", self.folder)
        else:
            (self.folder / "rows.json").unlink(missing_ok=True)
            for stale in self.folder.glob("rows-*.bin"):
                stale.unlink()
            layout, counts = self._write_rows(vocabulary)
            manifest = {"inputs": inputs, "layout": dataclasses.asdict(layout), "counts": counts}
            write_json(self.folder / "rows.json", manifest)
        log.info("%s", _SUMMARY.format(**manifest["counts"], **manifest["layout"]))
        return RowLayout(**manifest["layout"])

    def _manifest(self, stage: str) -> dict[str, Any]:
        path = self.folder / f"{stage}.json"
        return read_json(path) if path.exists() else {}

    def _whole(self, layout: RowLayout) -> bool:
        size = layout.block_rows * (layout.source_length + layout.target_length) * TOKEN.itemsize
        paths = (block_path(self.folder, block) for block in range(layout.blocks))
        return all(path.exists() and path.stat().length == size for path in paths)

    def _vocabulary_inputs(self) -> dict[str, Any]:
        keys = ("vocab_size", "vocab_type", "joint_vocab")
        return self._text_inputs | {f"data.{key}": getattr(self.config, key) for key in keys}

    def _read(self, activity: str) -> Iterator[Pair]:
        return iter(tqdm(self.corpus.read(), activity, unit=" pairs", disable=None, leave=False))

    def _learn_vocabulary(self) -> Vocabulary:
        sample = _sample(filter(all, self._read("Reading")), VOCABULARY_SAMPLE)
        require(sample, f"{self.corpus.name} has no pair with text on both sides. Check the file.")
        log.info("Learning a vocabulary from %s pairs", f"{len(sample):,}")
        sources, targets = zip(*sample, strict=True)
        size, kind = self.config.vocab_size, self.config.vocab_type
        if self.config.joint_vocab:
            joint = Tokenizer.train(sources + targets, size, kind)
            return Vocabulary(joint, joint)
        return Vocabulary(
            Tokenizer.train(sources, size, kind), Tokenizer.train(targets, size, kind)
        )

    def _write_rows(self, vocabulary: Vocabulary) -> tuple[RowLayout, dict[str, float]]:
        source, target = _tokenize(self._read("Tokenising"), vocabulary)
        lengths: Lengths = np.stack([source.lengths, target.lengths], 1)
        has_text = (lengths > 1).all(1)  # more than the end token
        require(has_text.any(), f"{self.corpus.name} has no pair with text on both sides.")
        given = self.config.row_length
        row_lengths = (given, given) if given else fit_row_lengths(lengths[has_text])
        fitting = np.flatnonzero(has_text & (lengths <= row_lengths).all(1))
        require(
            fitting.size,
            f"No pair of {self.corpus.name} fits rows of {row_lengths[1]} tokens. "
            "Raise data.row_length, or put one sentence on each line.",
        )

        kept = np.random.default_rng(self.seed).permutation(fitting)
        rows = pack(lengths[kept], row_lengths)
        row_count = int(rows.max()) + 1
        blocks = math.ceil(row_count / BLOCK_ROWS)
        eos_ids = (vocabulary.source.eos_id, vocabulary.target.eos_id)
        layout = RowLayout(*row_lengths, *eos_ids, blocks, math.ceil(row_count / blocks))
        source, target = (
            side._replace(starts=side.starts[kept], lengths=side.lengths[kept])
            for side in (source, target)
        )
        write_blocks(self.folder, layout, source, target, rows)

        fill = lengths[kept].sum(0) / row_lengths / (blocks * layout.block_rows)
        return layout, {
            "kept": len(kept),
            "empty": int((~has_text).sum()),
            "too_long": int(has_text.sum()) - len(kept),
            "rows": row_count,
            "source_fill": fill[0],
            "target_fill": fill[1],
        }


def given_vocabulary(config: DataConfig) -> Vocabulary | None:
    if not config.vocab:
        return None
    target = Tokenizer.load(epath.Path(config.vocab))
    source = Tokenizer.load(epath.Path(config.source_vocab or config.vocab))
    require(
        max(source.size, target.size) <= MAX_VOCAB_SIZE,
        f"data.vocab has more than {MAX_VOCAB_SIZE:,} pieces. Use a smaller one.",
    )
    return Vocabulary(source, target)


def prepared_layout(folder: epath.Path) -> RowLayout:
    return RowLayout(**read_json(folder / "rows.json")["layout"])


def _sample(pairs: Iterator[Pair], size: int) -> list[Pair]:
    """A uniform sample in one pass (a reservoir), the same for the same corpus."""
    generator = random.Random(0)
    sample = list(itertools.islice(pairs, size))
    for seen, pair in enumerate(pairs, size + 1):
        if (slot := int(generator.random() * seen)) < size:
            sample[slot] = pair
    return sample


def _tokenize(pairs: Iterator[Pair], vocabulary: Vocabulary) -> list[Side]:
    """Streams both sides' tokens into nameless temporary files, and maps them."""
    tokenizers = (vocabulary.source, vocabulary.target)
    lengths: list[list[np.ndarray]] = [[np.zeros(0, np.int32)], [np.zeros(0, np.int32)]]
    with tempfile.TemporaryFile() as source_file, tempfile.TemporaryFile() as target_file:
        files = (source_file, target_file)
        while chunk := list(itertools.islice(pairs, _CHUNK)):
            for side, sentences in enumerate(zip(*chunk, strict=True)):
                ids = tokenizers[side].encode(sentences)
                lengths[side].append(np.fromiter(map(len, ids), np.int32))
                files[side].write(np.fromiter(itertools.chain.from_iterable(ids), TOKEN).tobytes())
        sides = []
        for file, parts, tokenizer in zip(files, lengths, tokenizers, strict=True):
            file.write(bytes(TOKEN.itemsize))  # an empty file cannot be mapped
            file.flush()
            counts = np.concatenate(parts)
            tokens = np.memmap(file, TOKEN, "r")
            sides.append(Side(tokens, np.cumsum(counts) - counts, counts, tokenizer.pad_id))
        return sides
