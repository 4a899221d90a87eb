"""Sentence pairs from translators' files: translation memories (TMX), and XLIFF."""

import functools
import html
import re
from collections.abc import Iterator
from typing import Any

from t2t_jax.data.corpora.columns import Columns, CorpusFile, by_labels, names_both
from t2t_jax.data.corpora.formats import Pair
from t2t_jax.data.corpora.markup import XML_LANG, elements, text_of
from t2t_jax.errors import require
from t2t_jax.languages import naming

Unit = dict[str, Any]  # the element that holds each language's text

# These hold the original document's formatting codes, which are not text.
_PAIRED_CODES = ("{*}bpt", "{*}ept", "{*}it")
_PLACEHOLDERS = ("{*}ph", "{*}ut", "{*}x", "{*}cp")
_SEGMENTS, _DELETED = "/{*}mrk[@mtype='seg']", ".//{*}mrk[@mtype='x-sdl-deleted']"
_UNTRANSLATED = "new", "needs-translation"
_FORMATTING = re.compile(r"\{\\|\}|</?([biu]|em|strong|span|font)\b")  # in RTF or HTML
_SOFT_HYPHEN = re.compile(r"\xad|\\-|\bshy\b|(soft|optional).?hyphen", re.IGNORECASE)
_GAP = "\ufffc"
_BETWEEN_WORDS = re.compile(r"\S[^\W\u0e00-\u0eff\u3040-\u9fff]")  # but for scripts without spaces


def read_tmx(file: CorpusFile) -> Iterator[Pair]:
    return _pairs(file, map(_tmx_unit, elements(file.path, "tu")))


def _tmx_unit(unit: Any) -> Unit:
    segments: Unit = {}
    for variant in unit.iterfind("{*}tuv"):
        if (segment := variant.find("{*}seg")) is not None:
            segments.setdefault(variant.get(XML_LANG) or variant.get("lang", ""), segment)
    return segments


def read_xliff(file: CorpusFile) -> Iterator[Pair]:
    """Yields the translated segments of XLIFF 1 or 2."""
    units = elements(file.path, "trans-unit", "unit")
    parts = (part for unit in units for part in unit.findall("{*}segment") or [unit])
    return _pairs(file, (segment for part in parts for segment in _xliff_segments(file, part)))


def _xliff_segments(file: CorpusFile, unit: Any) -> Iterator[Unit]:
    def inherited(*names: str) -> str:
        found = (x.get(name) for x in (unit, *unit.iterancestors()) for name in names)
        return next(filter(None, found), "")

    first, whole = inherited("source-language", "srcLang"), unit.find("{*}target")
    if whole is None or whole.get("state") in _UNTRANSLATED or inherited("translate") == "no":
        yield {first: None}
        return
    second = whole.get(XML_LANG) or inherited("target-language", "trgLang")
    sources = {x.get("mid"): x for x in unit.iterfind(f"{{*}}seg-source/{_SEGMENTS}")}
    targets = {x.get("mid"): x for x in whole.iterfind(f"./{_SEGMENTS}")}
    if not (sources and targets):
        sources, targets = {"": unit.find("{*}source")}, {"": whole}
    for key, source in sources.items():
        target = targets.get(key)
        text = source is not None and target is not None and text_of(target)
        if not text or (unit.get("state") == "initial" and text == text_of(source)):
            yield {first: None}
        else:
            yield {first: source, second or _other_language(first, file.languages): target}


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
    for code in [*segment.iter(*_PAIRED_CODES), *segment.iterfind(_DELETED)]:
        code.clear(keep_tail=True)
    for code in list(segment.iter(*_PLACEHOLDERS)):
        meaning = html.unescape(" ".join([*code.itertext(), *code.attrib.values()]))
        code.clear(keep_tail=True)
        code.text = "" if _SOFT_HYPHEN.search(meaning) or _FORMATTING.match(meaning) else _GAP
    return text_of(segment)


def _closed(text: str) -> str:
    """Leaves at most one space for a placeholder. Before a word, it may stand for a line break."""

    def space(gap: re.Match[str]) -> str:
        around = text[gap.start() - 1 : gap.start()] + text[gap.end() : gap.end() + 1]
        if _GAP not in gap[0]:
            return gap[0]
        if " " in gap[0]:
            return "" if around.endswith((".", ",", ")")) else " "
        return " " if _BETWEEN_WORDS.fullmatch(around) else ""

    return re.sub(f"[ {_GAP}]+", space, text).strip() if _GAP in text else text
