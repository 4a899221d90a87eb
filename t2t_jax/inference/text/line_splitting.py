"""Splits a line into the sources that a model translates: sentences, or parts short enough."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from t2t_jax.data.tokenizers.tokenizer import Tokenizer
from t2t_jax.inference.text.sentences import has_splitter, split_sentences

# T5 is told its task in the text, by the prefix or by the line itself.
TRANSLATION_TASK = re.compile(r"translate [^:]{0,60}:\s*", re.IGNORECASE)

_CLAUSE_END = re.compile(r"[,;:]\s|[\uff0c\uff1b\u3001]")
_WORD_END = re.compile(r"\s")


class Source(NamedTuple):
    text: str  # with its prefix
    ids: list[int]


class LineSplitter(NamedTuple):
    """A splitter of lines into encoded sources of at most `limit` tokens."""

    tokenizer: Tokenizer
    language: str
    prefix: str
    limit: int  # in tokens

    def sources(self, line: str, by_sentence: bool) -> tuple[list[Source], bool]:
        """Returns the line's sources, and whether a sentence or the line was too long."""
        if not line:
            return [], False
        whole = self._encoded(self.tokenizer.prefixed(self.prefix, line))
        if not by_sentence and len(whole.ids) <= self.limit:
            return [whole], False

        # The task prefix or the language tag is repeated before every part.
        task = TRANSLATION_TASK.match(line) if not self.prefix else None
        head = task[0] if task else self.tokenizer.language_tag(line)
        start, text = self.tokenizer.prefixed(self.prefix, head), line.removeprefix(head).strip()

        def fits(piece: str) -> bool:
            return len(self._encoded(start + piece).ids) <= self.limit

        # A host without the splitter can still validate on a set that has a long line.
        can_split = by_sentence or has_splitter()
        sentences = split_sentences(text, self.language) if can_split else [text]
        if len(sentences) == 1 and len(whole.ids) <= self.limit:
            return [whole], False
        pieces = [piece for sentence in sentences for piece in split_to_fit(sentence, fits)]
        too_long = not by_sentence or len(pieces) > len(sentences)
        return [self._encoded(start + piece) for piece in pieces], too_long

    def _encoded(self, text: str) -> Source:
        return Source(text, self.tokenizer.encode([text])[0])


def split_to_fit(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """Yields parts that fit, by halving the text at a clause or word boundary where possible."""
    if len(text) > 1 and not fits(text):
        start, end = len(text) // 3, 2 * len(text) // 3
        gap = _CLAUSE_END.search(text, start, end) or _WORD_END.search(text, start, end)
        middle = gap.end() if gap else len(text) // 2
        yield from split_to_fit(text[:middle].strip(), fits)
        yield from split_to_fit(text[middle:].strip(), fits)
    elif text:
        yield text
