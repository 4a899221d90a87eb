"""Leads the lines of one call through masking, the forcing of terms, and restoring."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from t2t_jax.inference.alignment.glossary import Glossary, Term, uses
from t2t_jax.inference.alignment.links import Aligner, Side, Span
from t2t_jax.inference.alignment.masking import BREAK, Masked
from t2t_jax.inference.alignment.protected import Protected
from t2t_jax.inference.alignment.restoring import Word, as_words, restored
from t2t_jax.inference.alignment.words import Linked, Places, linked, pieces_of
from t2t_jax.inference.batching import Found, Ids
from t2t_jax.inference.text.line_splitting import LineSplitter, Source
from t2t_jax.languages import NO_SPACES


class Annotated(NamedTuple):
    """A translation, its score, and each word's probability and source."""

    text: str
    score: float
    words: list[Word]


@dataclasses.dataclass
class Draft:
    """One translation of one source."""

    source: Source
    ids: Ids
    text: str
    score: float
    fixed: int = 0  # how many of its characters were forced
    words: list[Linked] | None = None  # whose sources are positions in `source.body`


class Line(NamedTuple):
    text: str
    masked: Masked | None  # unless all of it is for the model
    sources: list[Source]
    is_too_long: bool
    is_protected: bool


# Searches on from given beginnings. It is None for a model that cannot.
Search = Callable[[list[Source], list[list[int]]], list[Found]]


@dataclasses.dataclass(frozen=True)
class Keeper:
    aligner: Aligner
    splitter: LineSplitter
    protected: Protected | None
    glossary: Glossary | None
    search: Search | None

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

    def force_terms(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Searches again for each missing term in turn. Returns the drafts that still lack one."""
        if not (self.glossary and self.search):
            return []
        terms = {id(x): self.glossary.find(x.source.body) for x in drafts}
        tried, waiting = {id(x): set[Term]() for x in drafts}, list(drafts)
        while waiting := [x for x in waiting if set(_lacking(x.text, terms[id(x)])) - tried[id(x)]]:
            self._link(waiting)
            attempts = []
            for draft in waiting:
                term, beginnings = _beginnings(draft, terms[id(draft)], tried[id(draft)])
                attempts += [(draft, term, text) for text in beginnings]
            target = self.aligner.vocabulary.target
            starts = [ids[:-1] for ids in target.encode([text for *_, text in attempts])]
            found = self.search([draft.source for draft, *_ in attempts], starts)
            best: dict[int, tuple[tuple[bool, float], Ids, str, int]] = {}
            for (draft, term, start), hypotheses in zip(attempts, found, strict=True):
                for ids, score in hypotheses:
                    text = target.decode(ids)
                    gains = _count(text, term) > _count(start[: -len(term.targets[0])], term)
                    rank = gains and target.eos_id in ids, score
                    if id(draft) not in best or rank > best[id(draft)][0]:
                        best[id(draft)] = rank, ids, text, len(start)
            for draft in (x for x in waiting if id(x) in best):
                (_, draft.score), draft.ids, draft.text, draft.fixed = best[id(draft)]
                draft.words = None
        return [x for x in drafts if _lacking(x.text, terms[id(x)])]

    def finished(
        self, lines: Sequence[tuple[Line, Sequence[Draft], str]], with_words: bool
    ) -> list[Annotated]:
        """Joins each line's drafts, which come with the space that stands between sentences."""
        self._link(
            [x for line, drafts, _ in lines for x in drafts if with_words or line.masked],
            with_words,
        )
        return [self._joined(*line, with_words) for line in lines]

    def _link(self, drafts: Sequence[Draft], with_log_probs: bool = False) -> None:
        drafts = [x for x in drafts if x.words is None or with_log_probs]
        pairs = [
            (
                Side(text, ids, pieces_of(text, len(text) - len(body))),
                Side(x.text, x.ids, pieces_of(x.text)),
            )
            for x in drafts
            for text, ids, body in [x.source]
        ]
        for draft, (source, target), strengths in zip(
            drafts, pairs, self.aligner(pairs), strict=True
        ):
            head = len(source.text) - len(draft.source.body)
            draft.words = linked(
                target.text, target.words, [x - head for x, _ in source.words], strengths
            )
        for draft, log_probs in zip(
            drafts, self.aligner.log_probs(pairs * with_log_probs), strict=False
        ):
            draft.words = [
                x._replace(log_prob=float(y))
                for x, y in zip(draft.words or (), log_probs, strict=True)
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


def _count(text: str, term: Term) -> int:
    return len(list(uses([text[slice(*x)] for x in pieces_of(text)], term.targets)))


def _lacking(text: str, terms: list[Term]) -> list[Term]:
    """Returns all places of each term that the translation has less often than the source."""
    needed = collections.Counter(term.targets for term in terms)
    return [term for term in terms if _count(text, term) < needed[term.targets]]


def _beginnings(draft: Draft, terms: list[Term], tried: set[Term]) -> tuple[Term, list[str]]:
    """Picks the first missing term, and returns beginnings of the translation that end in it."""
    words = draft.words or []
    places, texts = Places(words), [word.text for word in words]
    ends = [0, *itertools.accumulate(len(word.space + word.text) for word in words)]
    free = np.array(ends[:-1]) >= draft.fixed

    def use(term: Term) -> float:
        pull = places.pull(term.start, term.end)
        return max((pull[slice(*x)].sum() for x in uses(texts, term.targets)), default=-np.inf)

    def cut(term: Term) -> int:
        first, _, is_strong = places.range(term.start, term.end, free)
        return first if is_strong else places.cut(term.start, np.append(free, True))

    missing: list[Term] = []
    lacking = sorted(_lacking(draft.text, terms), key=use)
    for targets in dict.fromkeys(term.targets for term in lacking):
        own = [term for term in lacking if term.targets == targets]
        unused = own[: len(own) - _count(draft.text, own[0])]
        missing += [x for x in unused if x not in tried]
    if not missing:
        tried.update(lacking)
        return lacking[0], []
    tried.add(term := min(missing, key=cut))

    # The word before it may have to go or to come, as an article does.
    beginnings = []
    for i in range(cut(term) - 1, min(cut(term) + 1, len(words)) + 1):
        if i >= 0 and ends[i] >= min(draft.fixed, ends[-1]):
            before, target = draft.text[: ends[i]], term.targets[0]
            if not any(map(str.isalnum, before)) and draft.source.body[:1].isupper():
                target = target[0].upper() + target[1:]
            is_word = i < len(words) and words[i].text.isalnum()
            spaced = before and not regex.match(f"[{NO_SPACES}]", target)
            beginnings.append(before + (words[i].space if is_word else " " * bool(spaced)) + target)
    return term, beginnings
