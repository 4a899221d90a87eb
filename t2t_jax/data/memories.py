"""Sentence pairs from translators' files: translation memories (TMX), and XLIFF."""

import functools
import html
import re
from collections.abc import Iterator
from typing import Any

from t2t_jax.data.columns import Columns, CorpusFile, by_labels, names_both
from t2t_jax.data.formats import Pair
from t2t_jax.data.markup import XML_LANG, elements, text_of
from t2t_jax.errors import require
from t2t_jax.languages import naming

Unit = dict[str, Any]  # the element that holds each language's text

# These hold the original document's formatting codes, which are not text.
_PAIRED_CODES = ("{*}bpt", "{*}ept", "{*}it")
_PLACEHOLDERS = ("{*}ph", "{*}ut", "{*}x")
_SOFT_HYPHEN = re.compile(r"\xad|\\-|\bshy\b|(soft|optional).?hyphen", re.IGNORECASE)
_GAP = "\ufffc"


def read_tmx(file: CorpusFile) -> Iterator[Pair]:
    return _pairs(file, map(_tmx_unit, elements(file.path, "tu")))


def _tmx_unit(unit: Any) -> Unit:
    segments: Unit = {}
    for variant in unit.iterfind("{*}tuv"):
        if (segment := variant.find("{*}seg")) is not None:
            segments.setdefault(variant.get(XML_LANG) or variant.get("lang", ""), segment)
    return segments


def read_xliff(file: CorpusFile) -> Iterator[Pair]:
    """Yields the translated units of XLIFF 1, or the translated segments of XLIFF 2."""
    units = elements(file.path, "trans-unit", "unit")
    segments = (x for unit in units for x in unit.findall("{*}segment") or [unit])
    return _pairs(file, (_xliff_unit(file, segment) for segment in segments))


def _xliff_unit(file: CorpusFile, unit: Any) -> Unit:
    def inherited(*names: str) -> str:
        found = (x.get(name) for x in (unit, *unit.iterancestors()) for name in names)
        return next(filter(None, found), "")

    source, target = unit.find("{*}source"), unit.find("{*}target")
    first = inherited("source-language", "srcLang")
    if source is None or target is None or not text_of(target) or inherited("translate") == "no":
        return {first: source}
    # Until it is translated, a target is often a copy of its source.
    if target.get("state") in ("new", "needs-translation") and text_of(target) == text_of(source):
        return {first: source}
    second = target.get(XML_LANG) or inherited("target-language", "trgLang")
    return {first: source, second or _other_language(first, file.languages): target}


@functools.cache
def _other_language(code: str, languages: tuple[str, str]) -> str:
    return languages[0] if naming(code, languages) == [1] else languages[1]


def _pairs(file: CorpusFile, units: Iterator[Unit]) -> Iterator[Pair]:
    """Skips and counts the units that lack either language."""
    require(
        not any(map(str.isdigit, file.columns)),
        f"{file.path} has no numbered columns. Name its languages, as in {file.path}#en-GB,de-DE.",
    )
    seen: set[str] = set()

    @functools.lru_cache(1024)
    def choose(languages: tuple[str, ...]) -> Columns | None:
        seen.update(languages)
        return by_labels(file, languages) if names_both(file, languages) else None

    count = pairs = with_placeholders = 0
    for unit in units:
        count += 1
        if columns := choose(tuple(unit)):
            source, target = (_marked(list(unit.values())[column]) for column in columns)
            pairs += 1
            with_placeholders += _GAP in source + target
            yield _closed(source), _closed(target)
    wanted = " and ".join(file.columns or file.languages)
    require(
        pairs,
        f"{file.path} has no unit with {wanted}; it holds {', '.join(sorted(seen)) or 'none'}. "
        "Check the source and target languages.",
    )
    if pairs < count:
        file.warn(f": left out {count - pairs:,} of {count:,} units that lack one of {wanted}.")
    if with_placeholders:
        file.warn(f": removed the placeholders of {with_placeholders:,} of {pairs:,} pairs.")


def _marked(segment: Any) -> str:
    """Returns a segment's text without its codes, and with a mark for each placeholder."""
    for code in list(segment.iter(*_PAIRED_CODES)):
        code.clear(keep_tail=True)
    for code in list(segment.iter(*_PLACEHOLDERS)):
        meaning = html.unescape(" ".join([*code.itertext(), *code.attrib.values()]))
        code.clear(keep_tail=True)
        code.text = "" if _SOFT_HYPHEN.search(meaning) else _GAP
    return text_of(segment)


def _closed(text: str) -> str:
    """Leaves one space for a placeholder before a word, since it may stand for a line break."""
    parts = text.split(_GAP)
    words = [parts[0].rstrip(" ")]
    for part in filter(None, (part.rstrip(" ") for part in parts[1:])):
        words.append(" " * bool(re.match(r"[\w ]", part)) + part.lstrip(" "))
    return "".join(words).strip()
