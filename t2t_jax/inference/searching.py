"""Searches for the translations of lines, with one call's settings."""

import dataclasses
import itertools
from collections.abc import Sequence

from t2t_jax.data.tokenizers.vocabulary import Vocabulary
from t2t_jax.decoding import DecodeConfig
from t2t_jax.decoding.config import overridden
from t2t_jax.errors import require
from t2t_jax.inference.alignment.keeper import Line
from t2t_jax.inference.alignment.words import Draft
from t2t_jax.inference.batching import Found
from t2t_jax.inference.engine import Engine
from t2t_jax.inference.text import mbr
from t2t_jax.inference.text.line_splitting import Source
from t2t_jax.metrics.metric import Metric


@dataclasses.dataclass(frozen=True)
class Searching:
    engine: Engine
    vocabulary: Vocabulary
    config: DecodeConfig
    batch_size: int | None
    given: list[int]  # the tokens that every translation begins with
    utility: Metric | None

    def drafts(
        self, lines: Sequence[Line], starts: Sequence[list[int]], n: int
    ) -> list[list[list[Draft]]]:
        """Returns up to `n` translations of each source of each line. Lines begin with `starts`."""
        sources = [source for line in lines for source in line.sources]
        forced = [
            self.given if i else start or self.given
            for line, start in zip(lines, starts, strict=True)
            for i in range(len(line.sources))
        ]
        is_mbr, decode = self.config.method == "mbr", self.vocabulary.target.decode
        found = self._search(
            sources, forced, self.config, max(n, self.config.samples) if is_mbr else n
        )
        require(all(found), "The model gives no translation a finite score. Check its weights.")
        drafts = [
            [Draft(source, ids, decode(ids), score, len(decode(start))) for ids, score in each]
            for source, start, each in zip(sources, forced, found, strict=True)
        ]
        if is_mbr:
            samples = [[draft.text for draft in each] for each in drafts]
            rankings = mbr.ranked([source.body for source in sources], samples, self.utility)
            drafts = [
                [dataclasses.replace(each[texts.index(text)], score=x) for text, x in ranking]
                for each, texts, ranking in zip(drafts, samples, rankings, strict=True)
            ]
        rest = (each[:n] for each in drafts)
        return [list(itertools.islice(rest, len(line.sources))) for line in lines]

    def go_on(self, sources: list[Source], starts: list[list[int]]) -> list[Found]:
        """Returns the best translation that has each beginning."""
        return self._search(sources, starts, overridden(self.config, method="beam"), 1)

    def _search(
        self, sources: list[Source], forced: list[list[int]], config: DecodeConfig, count: int
    ) -> list[Found]:
        """Searches again without the unknown token wherever that would leave a gap in the text."""
        settings, unknown = (config, count, self.batch_size), self.vocabulary.target.unk_id
        found = self.engine.search([source.ids for source in sources], forced, *settings)
        gaps = (any(unknown in ids for ids, _ in each) for each in found)
        if again := [i for i, gap in enumerate(gaps) if gap and unknown not in forced[i]]:
            ids, starts = [sources[i].ids for i in again], [forced[i] for i in again]
            for i, new in zip(
                again, self.engine.search(ids, starts, *settings, banning=unknown), strict=True
            ):
                found[i] = new
        return found
