"""Text in, text out."""

import dataclasses
import itertools
import logging
import math
import os
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh

from t2t_jax.data.text import clean
from t2t_jax.decoding import DecodeConfig
from t2t_jax.errors import require
from t2t_jax.inference import programs
from t2t_jax.inference.batching import group_by_length
from t2t_jax.inference.pieces import cut
from t2t_jax.model import Weights
from t2t_jax.parallel.compilation import cache_compilations
from t2t_jax.parallel.mesh import MeshConfig, make_mesh
from t2t_jax.parallel.sharding import tree_shardings
from t2t_jax.storage.model_folder import Description, load_model

log = logging.getLogger(__name__)

# Attention scores per head and batch. Long sentences and wide beams get fewer rows to stay below.
_MOST_SCORES = 2**23
_LONGEST_SCORED = 2048
_WRITTEN_WITHOUT_SPACES = ("ja", "zh")


class Translator:
    """A trained model with its vocabulary and decoding settings. Make one with `load`."""

    def __init__(
        self, description: Description, weights: Weights, mesh: Mesh | None = None
    ) -> None:
        self.settings, self.vocabulary = description
        self._mesh = mesh or make_mesh(MeshConfig(), jax.local_devices())
        self._weights = jax.device_put(weights, tree_shardings(weights, self._mesh))
        target = self.vocabulary.target
        ids = np.arange(self.settings.model.vocab_size)
        banned, blank = np.isin(ids, [target.pad_id, target.unk_id]), np.isin(ids, target.blank_ids)
        self._kinds = programs.TokenKinds(target.eos_id, banned, blank)  # type: ignore[arg-type]

    @classmethod
    def load(cls, model: str | os.PathLike[str], *, mesh: Mesh | None = None) -> "Translator":
        """Opens a model folder or a work folder, by default on all of this process's devices.

        With a mesh that spans processes, all of them must make the same calls.
        """
        cache_compilations()
        return cls(*load_model(epath.Path(model).expanduser()), mesh)

    def translate(
        self,
        sentences: Iterable[str],
        *,
        beam_size: int | None = None,
        length_penalty: float | None = None,
        batch_size: int | None = None,
        prefix: str = "",
    ) -> list[str]:
        """One line for each sentence, in order. What is not given comes from the model folder."""
        require(
            not isinstance(sentences, str), "translate takes a list of sentences, not a string."
        )
        decode = self.settings.decode.overridden(
            beam_size=beam_size, length_penalty=length_penalty, batch_size=batch_size
        )
        pieces = self._encode_in_pieces([clean(sentence) for sentence in sentences], prefix)
        texts = iter(self._search(list(itertools.chain.from_iterable(pieces)), decode))
        space = "" if self.settings.target_lang[:2] in _WRITTEN_WITHOUT_SPACES else " "
        return [space.join(itertools.islice(texts, len(line))) for line in pieces]

    def perplexity(self, sources: Sequence[str], targets: Sequence[str]) -> float:
        """exp(-log P(targets | sources) / tokens), without smoothing. End tokens count."""
        require(len(sources) == len(targets), "perplexity needs one target for each source.")
        source_ids = self.vocabulary.source.encode([clean(text) for text in sources])
        target_ids = self.vocabulary.target.encode([clean(text) for text in targets])
        limit = min(_LONGEST_SCORED, self.settings.model.position_limit)
        pairs = [p for p in zip(source_ids, target_ids, strict=True) if max(map(len, p)) <= limit]
        require(pairs, f"Perplexity needs a pair of at most {limit} tokens on each side.")
        if left_out := len(sources) - len(pairs):
            log.warning("Perplexity leaves out %d pairs of over %d tokens.", left_out, limit)

        sides, total = list(zip(*pairs, strict=True)), 0.0
        for group in group_by_length(
            [max(map(len, pair)) for pair in pairs],
            lambda width: min(self.settings.decode.batch_size, _MOST_SCORES // width**2),
        ):
            batch = (group.pad(side, self._mesh) for side in sides)
            sums = programs.log_likelihoods(self.settings.model, self._mesh, self._weights, *batch)
            total += np.asarray(sums).sum(dtype=float)
        return math.exp(min(-total / sum(map(len, sides[1])), 700))

    def _encode_in_pieces(self, lines: list[str], prefix: str) -> list[list[list[int]]]:
        """For each line its pieces' ids: none for a blank line, several for a long one."""

        def encode(texts: list[str]) -> list[list[int]]:
            return self.vocabulary.source.encode([prefix + text for text in texts])

        limit = min(
            self.settings.decode.max_source_length or 512, self.settings.model.position_limit
        )
        require(len(encode([""])[0]) < limit, f"The prefix fills all {limit} tokens. Shorten it.")
        pieces = [[ids] if line else [] for line, ids in zip(lines, encode(lines), strict=True)]
        long = [index for index, line in enumerate(pieces) if line and len(line[0]) > limit]
        for index in long:
            pieces[index] = encode(list(cut(lines[index], lambda x: len(encode([x])[0]) <= limit)))
        if long:
            log.warning(
                "Translating %d long line(s) in pieces, since the model takes %d tokens: %.40s...",
                len(long), limit, lines[long[0]],
            )  # fmt: skip
        return pieces

    def _search(self, sentences: list[list[int]], decode: DecodeConfig) -> list[str]:
        def most_rows(width: int) -> int:
            scores = max(width**2, decode.beam_size**2 * (width + decode.extra_length))
            return min(decode.batch_size, _MOST_SCORES // scores)

        program = dataclasses.replace(decode, batch_size=1)  # which must not cause a compilation
        texts = [""] * len(sentences)
        for group in group_by_length([len(ids) for ids in sentences], most_rows):
            source = group.pad(sentences, self._mesh)
            found = programs.search(
                self.settings.model, program, self._mesh, self._weights, self._kinds, source
            )
            tokens, lengths, _ = jax.device_get(found)
            for row, index in enumerate(group.indices):
                texts[index] = self.vocabulary.target.decode(
                    tokens[row, 0, : lengths[row, 0]].tolist()
                )
        return texts
