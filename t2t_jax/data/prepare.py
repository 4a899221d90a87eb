"""Tokenises and packs a corpus once, into a folder that is reused while its inputs are unchanged.

There are two stages, the vocabulary and the rows. Each removes its manifest first and writes it
last, so that an interrupted stage is never taken for finished.
"""

import contextlib
import dataclasses
import itertools
import logging
import math
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath
from tqdm import tqdm

from t2t_jax.data import selection
from t2t_jax.data.config import MAX_VOCAB_SIZE, DataConfig
from t2t_jax.data.corpus import Corpus
from t2t_jax.data.coverage import UnknownShares
from t2t_jax.data.formats import Pair
from t2t_jax.data.packing import Lengths, fit_row_lengths, pack
from t2t_jax.data.rows import BLOCK_ROWS, TOKEN, RowLayout, block_path, write_blocks
from t2t_jax.data.tokenising import tokenise
from t2t_jax.data.vocabulary import Tokenizer, Vocabulary
from t2t_jax.errors import UserError, require
from t2t_jax.files import read_json, write_json, write_whole

log = logging.getLogger(__name__)

# More pairs than this hardly change a vocabulary, and SentencePiece holds them all in memory.
VOCABULARY_SAMPLE = 500_000
_SUMMARY = (
    "Kept {kept:,} pairs; dropped {empty:,} empty, {too_long:,} too long, {lopsided:,} of unlike "
    "lengths and {repeated:,} repeated.\n{rows:,} rows of {source_length} + {target_length} tokens "
    "hold {mixed:,} pairs, and are {source_fill:.1%} and {target_fill:.1%} full."
)
_DIGESTS_FILE = "sentences.bin"
_DIGEST_BYTES_PER_PAIR = 16


class Preparation:
    """The preparation of the training corpora in one folder: the vocabulary, then the rows."""

    def __init__(
        self,
        corpora: list[Corpus],
        config: DataConfig,
        seed: int,
        folder: epath.Path,
        given: Vocabulary | None = None,
    ) -> None:
        self.given = given or given_vocabulary(config)
        sizes = (self.given.source.size, self.given.target.size) if self.given else (0,)
        require(
            max(sizes) <= MAX_VOCAB_SIZE,
            f"Training takes a vocabulary of at most {MAX_VOCAB_SIZE:,} pieces. Use a smaller one.",
        )
        self.corpora, self.config, self.seed, self.folder = corpora, config, seed, folder
        self._text_inputs = {
            "the training corpus": " ".join(corpus.fingerprint() for corpus in corpora),
            "data.source_lang": config.source_lang,
            "data.target_lang": config.target_lang,
            "data.encoding": config.encoding,
        }

    def vocabulary_changes(self) -> list[str]:
        """Lists how the requested vocabulary differs from the stored one, if there is one."""
        if not (stored := self._manifest("vocabulary")):
            return []
        if given := self.given:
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

    def vocabulary(self, check: Callable[[Vocabulary], None] = lambda _: None) -> Vocabulary:
        """Returns the stored vocabulary if it is up to date, or else stores a new one.

        A vocabulary that `check` refuses is not stored, since it would block the correct one.
        """
        if not self.vocabulary_changes() and (vocabulary := self._stored_vocabulary()):
            check(vocabulary)
            return vocabulary
        check(vocabulary := self.given or self._learn_vocabulary())
        (self.folder / "vocabulary.json").unlink(missing_ok=True)
        vocabulary.save(self.folder)
        inputs = {} if self.given else self._vocabulary_inputs()
        write_json(
            self.folder / "vocabulary.json",
            {"inputs": inputs, "fingerprint": vocabulary.fingerprint},
        )
        return vocabulary

    def rows(self, vocabulary: Vocabulary, resuming: bool = False) -> RowLayout:
        """Writes the packed rows unless the stored ones are up to date, and returns their layout.

        Refuses text that is mostly unknown to the vocabulary, unless a run is `resuming`.
        """
        inputs = self._text_inputs | {
            "vocabulary": vocabulary.fingerprint,
            "data.prefix": self.config.prefix,
            "data.row_length": self.config.row_length,
            "data.deduplicate": self.config.deduplicate,
            "data.max_length_ratio": self.config.max_length_ratio,
            "weights": self.config.weights,
            "seed": self.seed,
        }
        manifest = self._manifest("rows")
        measured = resuming or "unknown" in manifest  # older manifests lack the unknown shares
        if manifest and manifest["inputs"] == inputs and measured and self._is_intact(manifest):
            log.info("Reusing the prepared corpus in %s", self.folder)
        else:
            (self.folder / "rows.json").unlink(missing_ok=True)
            for stale in list(self.folder.iterdir()):
                if stale.match("rows-*.bin"):
                    stale.unlink()
            manifest = {"inputs": inputs} | self._write_rows(vocabulary)
            write_json(self.folder / "rows.json", manifest)
        for side, figures in manifest.get("unknown", {}).items():
            unknown = UnknownShares(**figures)
            if not resuming:
                unknown.require_coverage(side)
            unknown.report(side)
        log.info("%s", _SUMMARY.format(**manifest["counts"], **manifest["layout"]))
        return RowLayout(**manifest["layout"])

    def trained_on(self, pairs: Sequence[Pair]) -> selection.Flags:
        """Returns for each pair whether its source or its target is in the prepared rows."""
        known = np.frombuffer((self.folder / _DIGESTS_FILE).read_bytes(), "<u8")
        wanted = selection.digests(pairs)
        return (known.take(np.searchsorted(known, wanted), mode="clip") == wanted).any(1)

    def _manifest(self, stage: str) -> dict[str, Any]:
        path = self.folder / f"{stage}.json"
        return read_json(path) if path.exists() else {}

    def _stored_vocabulary(self) -> Vocabulary | None:
        if not (manifest := self._manifest("vocabulary")):
            return None
        with contextlib.suppress(UserError):
            if (vocabulary := Vocabulary.load(self.folder)).fingerprint == manifest["fingerprint"]:
                return vocabulary
        log.warning("The vocabulary in %s is damaged, so it is made again.", self.folder)
        return None

    def _is_intact(self, manifest: dict[str, Any]) -> bool:
        """Returns whether the files match the manifest's sizes, and its checksums if any."""
        checksums = manifest.get("checksums", {})
        if checksums and checksums.get("layout") != zlib.crc32(repr(manifest["layout"]).encode()):
            log.warning("%s is damaged, so the rows are made again.", self.folder / "rows.json")
            return False
        layout = RowLayout(**manifest["layout"])
        size = layout.block_rows * (layout.source_length + layout.target_length) * TOKEN.itemsize
        sizes = {block_path(self.folder, block): size for block in range(layout.blocks)}
        sizes[self.folder / _DIGESTS_FILE] = manifest["counts"]["kept"] * _DIGEST_BYTES_PER_PAIR
        for path, size in sizes.items():
            if not (path.exists() and path.stat().length == size) or (
                checksums and checksums.get(path.name) != zlib.crc32(path.read_bytes())
            ):
                log.warning("%s is missing or damaged, so the rows are made again.", path)
                return False
        return True

    def _vocabulary_inputs(self) -> dict[str, Any]:
        keys = ("vocab_size", "vocab_type", "joint_vocab")
        return self._text_inputs | {f"data.{key}": getattr(self.config, key) for key in keys}

    def _read(self, activity: str) -> Iterator[Iterator[Pair]]:
        for corpus in self.corpora:
            yield iter(tqdm(corpus.read(), activity, unit=" pairs", disable=None, leave=False))

    def _learn_vocabulary(self) -> Vocabulary:
        pairs = itertools.chain.from_iterable(self._read("Reading"))
        sample = _sample(filter(all, pairs), VOCABULARY_SAMPLE)
        require(sample, f"{self.corpora[0].name} has no pair with text on both sides. Check it.")
        log.info("Learning a vocabulary from %s pairs", f"{len(sample):,}")
        sources, targets = zip(*sample, strict=True)
        size, kind = self.config.vocab_size, self.config.vocab_type
        if self.config.joint_vocab:
            joint = Tokenizer.train(sources + targets, size, kind)
            return Vocabulary(joint, joint)
        return Vocabulary(
            Tokenizer.train(sources, size, kind), Tokenizer.train(targets, size, kind)
        )

    def _write_rows(self, vocabulary: Vocabulary) -> dict[str, Any]:
        """Tokenises, filters, packs and writes the rows, and returns their manifest entries."""
        source, target, digests, origins, unknown = tokenise(
            self._read("Tokenising"), vocabulary, self.config.prefix
        )
        lengths: Lengths = np.stack([source.lengths, target.lengths], 1)
        usable, row_lengths, dropped = self._filter(lengths, digests)
        parts = [np.flatnonzero(usable & (origins == n)) for n in range(len(self.corpora))]
        for corpus, part in zip(self.corpora, parts, strict=True):
            require(
                part.size,
                f"No pair of {corpus.name} is left, in rows of {row_lengths[1]} tokens. "
                "Raise data.row_length, or put one sentence on each line.",
            )
        known = np.sort(digests[usable], axis=None).tobytes()
        write_whole(self.folder / _DIGESTS_FILE, known)

        generator, weights = np.random.default_rng(self.seed), self.config.weights
        kept = selection.mix(parts, weights, generator) if weights else np.concatenate(parts)
        kept = generator.permutation(kept)
        rows = pack(lengths[kept], row_lengths)
        row_count = int(rows.max()) + 1
        blocks = math.ceil(row_count / BLOCK_ROWS)
        eos_ids = (vocabulary.source.eos_id, vocabulary.target.eos_id)
        layout = RowLayout(*row_lengths, *eos_ids, blocks, math.ceil(row_count / blocks))
        source, target = (
            side._replace(starts=side.starts[kept], lengths=side.lengths[kept])
            for side in (source, target)
        )
        written = write_blocks(self.folder, layout, source, target, rows)
        checksums = {block_path(self.folder, n).name: crc for n, crc in enumerate(written)}
        checksums[_DIGESTS_FILE] = zlib.crc32(known)
        checksums["layout"] = zlib.crc32(repr(dataclasses.asdict(layout)).encode())

        fill = lengths[kept].sum(0) / row_lengths / (blocks * layout.block_rows)
        counts = dropped | {
            "kept": int(usable.sum()),
            "mixed": len(kept),
            "rows": row_count,
            "source_fill": fill[0],
            "target_fill": fill[1],
        }
        return {
            "layout": dataclasses.asdict(layout),
            "counts": counts,
            "unknown": {side: dataclasses.asdict(figures) for side, figures in unknown.items()},
            "checksums": checksums,
        }

    def _filter(
        self, lengths: Lengths, digests: np.ndarray
    ) -> tuple[selection.Flags, tuple[int, int], dict[str, float]]:
        """Returns a mask of the kept pairs, the row lengths, and the drop counts by reason."""
        usable, dropped = np.ones(len(lengths), bool), dict[str, float]()

        def drop(reason: str, flags: Any) -> None:
            dropped[reason] = int((usable & flags).sum())
            usable[flags] = False

        drop("empty", (lengths < 2).any(1))  # nothing but the end token
        drop("repeated", self.config.deduplicate and selection.repeated(digests))
        drop("lopsided", selection.lopsided(lengths, self.config))
        require(usable.any(), f"{self.corpora[0].name} has no usable pair: dropped {dropped}.")
        given = self.config.row_length
        row_lengths = (given, given) if given else fit_row_lengths(lengths[usable])
        drop("too_long", (lengths > row_lengths).any(1))
        return usable, row_lengths, dropped


def given_vocabulary(config: DataConfig) -> Vocabulary | None:
    """Loads the vocabulary that the config names, or returns None if one is to be learnt."""
    if not config.vocab:
        return None
    target = Tokenizer.load(epath.Path(config.vocab).expanduser())
    source = Tokenizer.load(epath.Path(config.source_vocab or config.vocab).expanduser())
    return Vocabulary(source, target)


def prepared_layout(folder: epath.Path) -> RowLayout:
    return RowLayout(**read_json(folder / "rows.json")["layout"])


def _sample(pairs: Iterator[Pair], size: int) -> list[Pair]:
    """Returns a uniform reservoir sample, which is always the same for the same corpus."""
    generator = random.Random(0)
    sample = list(itertools.islice(pairs, size))
    for seen, pair in enumerate(pairs, size + 1):
        if (slot := int(generator.random() * seen)) < size:
            sample[slot] = pair
    return sample
