"""Text in, text out."""

import itertools
import logging
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from t2t_jax.data.formats import one_line
from t2t_jax.decoding import DecodeConfig, rank_by_expected_utility
from t2t_jax.decoding.config import DEFAULT_SOURCE_LENGTH, MAX_BEAM_SIZE
from t2t_jax.errors import UserError, require
from t2t_jax.inference.batch_size import stored_batch_size
from t2t_jax.inference.engine import Engine, Found
from t2t_jax.inference.pieces import cut
from t2t_jax.interop.loading import Model, open_model
from t2t_jax.languages import UNSPACED, base_language
from t2t_jax.metrics.utility import chrf_utility
from t2t_jax.model import Weights
from t2t_jax.parallel.compilation import cache_compilations
from t2t_jax.parallel.mesh import AXES, MeshConfig, make_mesh
from t2t_jax.storage.model_folder import Description

log = logging.getLogger(__name__)

_LONGEST_SCORED = 2048
_LONGEST_SHOWN = 256


class Translation(NamedTuple):
    text: str
    score: float


class Attention(NamedTuple):
    """The pieces of a source and a target, and what each head attends to in them."""

    source: list[str]
    target: list[str]
    encoder: Float[np.ndarray, "layers heads source source"]
    decoder: Float[np.ndarray, "layers heads target target"]
    cross: Float[np.ndarray, "layers heads target source"]


class Translator:
    """A trained model with its vocabulary and decoding settings. Make one with `load`."""

    def __init__(
        self,
        description: Description,
        weights: Weights,
        mesh: Mesh | None = None,
        partners: Sequence[tuple[Description, Weights]] = (),
    ) -> None:
        """Internal, as `settings` and `vocabulary` are."""
        require(
            not mesh or (mesh.axis_names == AXES and mesh.auto_axes == AXES),
            f"The mesh must have the Auto axes {AXES}, as in jax.sharding.Mesh(devices, {AXES}).",
        )
        self.settings, self.vocabulary = description
        for number, (partner, _) in enumerate(partners, 2):
            require(
                partner.vocabulary.fingerprint == self.vocabulary.fingerprint
                and partner.settings.target_lang == self.settings.target_lang,
                f"Model {number} of the ensemble has another vocabulary or direction than the "
                "first. Train all members with the same data.vocab and languages.",
            )
        self._engine = Engine(
            [self.settings.model, *(partner.settings.model for partner, _ in partners)],
            [weights, *(partner_weights for _, partner_weights in partners)],
            self.vocabulary.target,
            mesh or make_mesh(MeshConfig(), jax.local_devices()),
        )
        longest = max(_LONGEST_SCORED, self.settings.decode.max_source_length or 0)
        self._longest_given = int(min(longest, self._engine.position_limit))
        self._batch_size = stored_batch_size(self.settings.decode)
        self._wants_tags = len(self.vocabulary.source.tags) > 1

    @classmethod
    def load(cls, model: Model | Sequence[Model], *, mesh: Mesh | None = None) -> "Translator":
        """Opens a model folder, a work folder, or a Hugging Face Marian or T5 by folder or name.

        Several make an ensemble. The default mesh is this process's devices. On one that spans
        processes, all of them must make the same calls.
        """
        cache_compilations()
        folders = [model] if isinstance(model, str | os.PathLike) else model
        require(folders, "The list of models is empty. Name at least one.")
        first, *others = map(open_model, folders)
        return cls(*first, mesh, others)

    def translate(self, sentences: Iterable[str], **options: Any) -> list[str]:
        """One line for each sentence, in order. The options are those of `n_best`."""
        return [best[0].text for best in self.n_best(sentences, 1, **options)]

    def n_best(
        self,
        sentences: Iterable[str],
        n: int,
        *,
        prefix: str | None = None,
        target_prefix: str | Sequence[str] | None = None,
        **decode: Any,
    ) -> list[list[Translation]]:
        """Up to `n` translations of each sentence: the best first, or samples as they were drawn.

        `prefix` goes before each source, in place of the one that the model was trained with.
        Translations begin with `target_prefix`, which is one text or one for each sentence.
        `decode` overrides the model's `DecodeConfig`: `beam_size=8`.
        """
        require(1 <= n <= MAX_BEAM_SIZE, f"An n-best list holds 1 to {MAX_BEAM_SIZE}, not {n}.")
        require(
            decode.get("rounds") is None or not self.settings.model.autoregressive,
            "rounds is for a model that is not autoregressive, and this one is. Leave it out.",
        )
        config = self.settings.decode.overridden(**decode)
        require(
            decode.get("samples") is None or config.method == "mbr",
            "samples is how many mbr draws. Set the method to mbr, or ask for an n-best list.",
        )
        limit = int(
            min(config.max_source_length or DEFAULT_SOURCE_LENGTH, self._engine.position_limit)
        )
        lines = self._encode_in_pieces(_cleaned(sentences), self._prefix(prefix), limit)
        starts = self._encode_starts(target_prefix or "", len(lines))

        sources = [piece for line in lines for piece in line]
        forced = [
            [] if i else start
            for line, start in zip(lines, starts, strict=True)
            for i in range(len(line))
        ]
        count = max(n, config.samples) if config.method == "mbr" else n
        batch_size = decode.get("batch_size") or self._batch_size
        searched = self._engine.search(sources, forced, config, count, batch_size)
        found = (self._texts(x, config)[:n] for x in searched)
        return [self._joined(list(itertools.islice(found, len(line)))) for line in lines]

    def score(
        self, sources: Sequence[str], targets: Sequence[str], *, prefix: str | None = None
    ) -> list[float]:
        """log P(target | source) of each pair, in nats. The end token counts."""
        source_ids, target_ids, limit = self._encode_pairs(sources, targets, prefix)
        for source, *pair in zip(sources, source_ids, target_ids, strict=True):
            require(
                max(map(len, pair)) <= limit,
                f"A pair has over {limit} tokens; split it: {source:.40}",
            )
        return self._engine.score(source_ids, target_ids, self._batch_size)

    def perplexity(
        self, sources: Sequence[str], targets: Sequence[str], *, prefix: str | None = None
    ) -> float:
        """exp(-log P(targets | sources) / tokens), without smoothing. End tokens count."""
        *sides, limit = self._encode_pairs(sources, targets, prefix)
        pairs = [pair for pair in zip(*sides, strict=True) if max(map(len, pair)) <= limit]
        require(pairs, f"Perplexity needs a pair of at most {limit} tokens on each side.")
        if left_out := len(sources) - len(pairs):
            log.warning("Perplexity leaves out %d pairs of over %d tokens.", left_out, limit)
        source_ids, target_ids = zip(*pairs, strict=True)
        total = sum(self._engine.score(source_ids, target_ids, self._batch_size))
        return math.exp(min(-total / sum(map(len, target_ids)), 700))

    def attention(
        self, sentence: str, target: str | None = None, *, prefix: str | None = None
    ) -> Attention:
        """On a sentence and a `target`, which is the model's own translation unless it is given."""
        require(sentence.strip(), "The text is empty. Give a sentence.")
        limit = min(_LONGEST_SHOWN, self._longest_given)

        def encode(translation: str) -> tuple[list[int], list[int]]:
            (source_ids,), (target_ids,), _ = self._encode_pairs([sentence], [translation], prefix)
            require(
                max(len(source_ids), len(target_ids)) <= limit,
                f"Attention is shown for at most {limit} tokens a side. Shorten the text.",
            )
            return source_ids, target_ids

        source_ids, target_ids = encode(target or "")
        if target is None:
            source_ids, target_ids = encode(*self.translate([sentence], prefix=prefix))
        return Attention(
            [self.vocabulary.source.pieces[token] for token in source_ids],
            [self.vocabulary.target.pieces[token] for token in target_ids],
            *self._engine.attention(source_ids, target_ids),
        )

    def usual_batch_size(self) -> int:
        """Internal: returns how many short sentences a batch holds, unless a call says."""
        return self._engine.batch_size(self._batch_size)

    def _prefix(self, given: str | None) -> str:
        return self.settings.prefix if given is None else given

    def _encode_pairs(
        self, sources: Sequence[str], targets: Sequence[str], prefix: str | None
    ) -> tuple[list[list[int]], list[list[int]], int]:
        sources, targets = _cleaned(sources), _cleaned(targets)
        require(
            len(sources) == len(targets), f"{len(sources)} sources have {len(targets)} targets."
        )
        return (
            self.vocabulary.source.encode(
                [
                    self.vocabulary.source.prefixed(self._prefix(prefix), source)
                    for source in sources
                ]
            ),
            self.vocabulary.target.encode(targets),
            self._longest_given,
        )

    def _encode_in_pieces(self, lines: list[str], prefix: str, limit: int) -> list[list[list[int]]]:
        """For each line its pieces' ids: none for a blank line, several for a long one."""

        tokenizer = self.vocabulary.source
        encode = tokenizer.encode

        def in_pieces(line: str) -> list[list[int]]:
            start = tokenizer.prefixed(prefix, tag := tokenizer.language_tag(line))
            texts = cut(line.removeprefix(tag), lambda x: len(encode([start + x])[0]) <= limit)
            return encode([start + text for text in texts])

        require(
            len(encode([prefix])[0]) < limit, f"The prefix fills all {limit} tokens. Shorten it."
        )
        texts = [line and tokenizer.prefixed(prefix, line) for line in lines]
        if self._wants_tags and not all(map(tokenizer.language_tag, filter(None, texts))):
            self._wants_tags = False  # one warning is enough
            log.warning(
                "A line has no language tag, so the model will guess its target language. "
                "Give one as the prefix: %.200s", " ".join(tokenizer.tags),
            )  # fmt: skip
        whole = encode(texts)
        pieces = [[ids] if line else [] for line, ids in zip(lines, whole, strict=True)]
        long = [index for index, line in enumerate(pieces) if line and len(line[0]) > limit]
        for index in long:
            pieces[index] = in_pieces(lines[index])
        if long:
            log.warning(
                "Translating %d long line(s) in pieces, since the model takes %d tokens: %.40s...",
                len(long), limit, lines[long[0]],
            )  # fmt: skip
        return pieces

    def _encode_starts(self, prefixes: str | Sequence[str], count: int) -> list[list[int]]:
        texts = [prefixes] * count if isinstance(prefixes, str) else prefixes
        require(len(texts) == count, f"{count} sentences have {len(texts)} target prefixes.")
        encoded, limit = self.vocabulary.target.encode(_cleaned(texts)), self._longest_given
        require(
            all(len(ids) <= limit for ids in encoded), f"A target prefix has over {limit} tokens."
        )
        return [ids[:-1] for ids in encoded]

    def _texts(self, found: Found, config: DecodeConfig) -> list[Translation]:
        require(found, "The model gives no translation a finite score. Check its weights.")
        texts = [Translation(self.vocabulary.target.decode(ids), score) for ids, score in found]
        if config.method != "mbr":
            return texts
        ranked = rank_by_expected_utility([text for text, _ in texts], chrf_utility())
        return [Translation(*candidate) for candidate in ranked]

    def _joined(self, pieces: list[list[Translation]]) -> list[Translation]:
        """A line's k-th translation is made of its pieces' k-th."""
        space = "" if base_language(self.settings.target_lang) in UNSPACED else " "
        return [
            Translation(space.join(part.text for part in parts), sum(part.score for part in parts))
            for parts in zip(*pieces, strict=False)
        ] or [Translation("", 0.0)]


def _cleaned(sentences: Iterable[str]) -> list[str]:
    require(not isinstance(sentences, str), "Pass a list of sentences, not a string.")
    lines = []
    for sentence in sentences:
        try:
            lines.append(one_line(sentence + ""))  # None is no sentence here
        except (TypeError, UnicodeError) as error:
            raise UserError(f"Sentence {len(lines) + 1} is not text: {sentence!r:.40}") from error
    return lines
