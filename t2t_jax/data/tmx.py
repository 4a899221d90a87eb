"""Sentence pairs from a translation memory."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from t2t_jax.data.columns import Columns, CorpusFile, by_labels, names_both
from t2t_jax.data.formats import Pair
from t2t_jax.data.markup import XML_LANG, elements, text_of
from t2t_jax.errors import require

# These hold the original document's formatting codes, which are not text.
_CODES = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")


def read_tmx(file: CorpusFile) -> Iterator[Pair]:
    """Yields the pairs of a TMX file. Skips and counts the units that lack either language."""
    require(
        not any(map(str.isdigit, file.columns)),
        f"{file.path} has no numbered columns. Name its languages, as in {file.path}#en-GB,de-DE.",
    )
    seen: set[str] = set()

    @functools.lru_cache(1024)
    def choose(languages: tuple[str, ...]) -> Columns | None:
        seen.update(languages)
        return by_labels(file, languages) if names_both(file, languages) else None

    units = pairs = 0
    for unit in elements(file.path, "tu"):
        units += 1
        segments: dict[str, Any] = {}
        for variant in unit.iterfind("{*}tuv"):
            if (segment := variant.find("{*}seg")) is not None:
                segments.setdefault(variant.get(XML_LANG) or variant.get("lang", ""), segment)
        if columns := choose(tuple(segments)):
            pairs += 1
            source, target = (list(segments.values())[column] for column in columns)
            yield _text(source), _text(target)
    wanted = " and ".join(file.columns or file.languages)
    require(
        pairs,
        f"{file.path} has no unit with {wanted}; it holds {', '.join(sorted(seen)) or 'none'}. "
        "Check the source and target languages.",
    )
    if pairs < units:
        file.warn(f": left out {units - pairs:,} of {units:,} units that lack one of {wanted}.")


def _text(segment: Any) -> str:
    for code in list(segment.iter(*_CODES)):
        code.clear(keep_tail=True)
        if code.tag.endswith(("ph", "ut")):  # a placeholder may stand for a line break
            code.text = "\ufffc"
    return re.sub(r"(?<=\S)\ufffc+(?=\w)", " ", text_of(segment)).replace("\ufffc", "").strip()
