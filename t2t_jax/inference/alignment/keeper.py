"""Leads the lines of one call through masking, the forcing of terms, and restoring."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from t2t_jax.inference.alignment.forcing import Search, force_terms
from t2t_jax.inference.alignment.glossary import Glossary
from t2t_jax.inference.alignment.links import Aligner, Span
from t2t_jax.inference.alignment.masking import BREAK, Masked
from t2t_jax.inference.alignment.protected import Protected
from t2t_jax.inference.alignment.restoring import Word, as_words, restored
from t2t_jax.inference.alignment.words import Draft, Linked, link, pieces_of
from t2t_jax.inference.text.line_splitting import LineSplitter, Source


class Annotated(NamedTuple):
    """A translation, its score, and each word's probability and source."""

    text: str
    score: float
    words: list[Word]


class Line(NamedTuple):
    text: str
    masked: Masked | None  # unless all of it is for the model
    sources: list[Source]
    is_too_long: bool
    is_protected: bool


@dataclasses.dataclass(frozen=True)
class Keeper:
    aligner: Aligner
    splitter: LineSplitter
    protected: Protected | None
    glossary: Glossary | None
    search: Search | None  # unless the model cannot go on from a beginning

    def split(self, line: str, by_sentence: bool, protects: bool) -> Line:
        """Returns a line with the sources that the model is to translate."""
        head, text = self.splitter.parted(line)
        replacements = self._unforcible_terms if self.glossary else None
        protected = self.protected if protects else None
        masked = Masked(text, protected, replacements) if protected or self.glossary else None
        if not (masked and masked.is_changed):
            return Line(line, None, *self.splitter.sources(line, by_sentence), bool(protected))
        blocks = filter(None, map(str.strip, masked.plain.split(BREAK)))
        found = [self.splitter.sources(head + block, by_sentence) for block in blocks]
        names = {x.word for x in masked.stand_ins}

        def has_words(text: str) -> bool:  # or else it is copied
            return any(text[x].isalnum() and text[x:y] not in names for x, y in pieces_of(text))

        sources = [source for each, _ in found for source in each if has_words(source.body)]
        return Line(line, masked, sources, any(too_long for _, too_long in found), bool(protected))

    def _unforcible_terms(self, text: str) -> Iterator[tuple[Span, str]]:
        """Yields the terms that have to be put into the translation as protected text is."""
        vocabulary = self.aligner.vocabulary
        for start, end, (target, *_) in self.glossary.find(text) if self.glossary else ():
            sides = (vocabulary.source, text[start:end]), (vocabulary.target, target)
            if not self.search or any(
                x.unk_id in x.encode([y])[0] or x.rewrites(list(y.replace(" ", "")))
                for x, y in sides
            ):
                yield (start, end), target

    def force_terms(self, drafts: Sequence[Draft]) -> None:
        if self.glossary and self.search:
            force_terms(drafts, self.glossary, self.aligner, self.search)

    def finished(
        self,
        lines: Sequence[Line],
        lists: Sequence[Sequence[Sequence[Draft]]],
        spaces: Iterable[str],
        with_words: bool,
    ) -> list[list[Annotated]]:
        """Joins the drafts of each translation in each line's list. `spaces` part its sentences."""
        aligned = (
            each for line, each in zip(lines, lists, strict=True) if with_words or line.masked
        )
        link(self.aligner, [x for each in aligned for drafts in each for x in drafts], with_words)
        return [
            [self._joined(line, drafts, space, with_words) for drafts in each]
            for line, each, space in zip(lines, lists, spaces, strict=True)
        ]

    def _joined(
        self, line: Line, drafts: Sequence[Draft], space: str, with_words: bool
    ) -> Annotated:
        score = float(sum(draft.score for draft in drafts))
        if not (line.masked or with_words):
            return Annotated(space.join(draft.text for draft in drafts), score, [])
        head, text = self.splitter.parted(line.text)
        masked = line.masked or Masked(text, None, None)
        plain, words, edges, done = masked.plain, list[Linked](), set[int](), 0
        for draft in [*drafts, None]:
            start = plain.index(draft.source.body, done) if draft else len(plain)
            edges.update(range(done, start + 1))
            # What the model has not seen is copied.
            gap, last = plain[done:start], 0
            for first, end in pieces_of(gap):
                words.append(
                    Linked.certain(gap[last:first].replace(BREAK, ""), gap[first:end], done + first)
                )
                last = end
            is_between_sentences = done and draft and not last and BREAK not in gap
            before = space if is_between_sentences else gap[last:].replace(BREAK, "")
            if not draft:
                words.append(Linked.certain(before, "", start))
                break
            for i, word in enumerate(draft.words or ()):
                sources = tuple(start + x for x in word.sources)
                words.append(word._replace(space=word.space if i else before, sources=sources))
            done = start + len(draft.source.body)
        parts = restored(masked, words, edges)
        found = as_words(line.text, len(head), parts) if with_words else []
        return Annotated("".join(part.text for part in parts).strip(), score, found)
