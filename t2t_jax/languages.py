"""Language codes and names. Their library is imported only where spelling alone cannot decide."""

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langcodes import Language

# Codes that models use for the languages below, whether or not a standard has them.
_TWO_LETTERS = {"cmn": "zh", "yue": "zh", "zho": "zh", "jap": "ja", "jpn": "ja", "kor": "ko"}

# Those for which sacreBLEU has tokenisers of their own, and those of them without spaces.
CJK, UNSPACED = ("zh", "ja", "ko"), ("zh", "ja")


def base_language(code: str) -> str:
    """Without the region or script, and for those above in two letters.

    >>> base_language("zho_Hans"), base_language("pt-BR")
    ('zh', 'pt')
    """
    language = re.split("[-_]", code.lower())[0]
    return _TWO_LETTERS.get(language, language)


@functools.lru_cache(1024)
def find_language(label: str) -> "Language | None":
    """The language that a code stands for, or a name in any language.

    >>> [str(find_language(label)) for label in ("deu", "Deutsch", "zho_Hans", "German cars")]
    ['de', 'de', 'zh-Hans', 'None']
    """
    import langcodes

    code = re.sub("[-_ ]+", "-", label.lower())
    if re.fullmatch("[a-z]{2,3}(-[a-z]{4})?(-[a-z]{2}|-[0-9]{3})?", code):
        code = re.sub("^jap", "ja", code)
        if langcodes.tag_is_valid(code) and (found := langcodes.Language.get(code)).language:
            return found.prefer_macrolanguage()
    words = label.lower().split()
    return _by_name(words) or _by_name_and_region(words)


def _by_name(words: list[str]) -> "Language | None":
    import langcodes

    try:
        found = langcodes.find(" ".join(words))
    except LookupError:
        return None
    # The library also takes any text that merely begins with a name.
    names = (*found.display_name().split(), *_names(str(found.language)))
    known = set(re.findall(r"[^\s(),]+", " ".join(names).lower()))
    return found.prefer_macrolanguage() if known.issuperset(words) else None


def _by_name_and_region(words: list[str]) -> "Language | None":
    import langcodes

    if len(words) > 1 and (language := _by_name(words[:1])):
        with contextlib.suppress(LookupError):
            region = langcodes.find_name("territory", " ".join(words[1:]))
            return language.update_dict({"territory": region.territory})
    return None


def _names(code: str) -> list[str]:
    from language_data.names import code_to_names

    return list(code_to_names(code).values())


def naming(code: str, labels: Sequence[str]) -> list[int]:
    """The places of the labels that name a language best: with its region, or else without.

    >>> naming("pt-BR", ["English", "pt_PT", "por_BR"]), naming("zh-Hans", ["zh-TW", "Chinese"])
    ([2], [1])
    """
    if not (wanted := find_language(code)):
        return []
    found = {i: x for i, x in enumerate(map(find_language, labels)) if x and _alike(x, wanted)}
    return [i for i, language in found.items() if language == wanted] or list(found)


def _alike(first: "Language", second: "Language") -> bool:
    # Corpora call written Norwegian by either code.
    if first.language != second.language and {first.language, second.language} != {"no", "nb"}:
        return False
    both_say_more = all(language.script or language.territory for language in (first, second))
    return not both_say_more or first.maximize().script == second.maximize().script
