"""Language codes and names. `langcodes` is imported only where comparing strings is not enough."""

import contextlib
import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from langcodes import Language

# Codes that models use for the languages below, whether or not a standard has them.
_TWO_LETTERS = {"cmn": "zh", "yue": "zh", "zho": "zh", "jap": "ja", "jpn": "ja", "kor": "ko"}

# The languages that have their own sacreBLEU tokeniser, and those of them written without spaces.
CJK, UNSPACED = ("zh", "ja", "ko"), ("zh", "ja")


def base_language(code: str) -> str:
    """Returns a code without region or script, in two letters for Chinese, Japanese and Korean.

    >>> base_language("zho_Hans"), base_language("pt-BR")
    ('zh', 'pt')
    """
    language = re.split("[-_]", code.lower())[0]
    return _TWO_LETTERS.get(language, language)


@functools.lru_cache(1024)
def find_language(label: str) -> "Language | None":
    """Returns the language for a code or for a name in any language, or None if there is none.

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
    # langcodes also matches any text that merely begins with a language's name.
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
    """Returns the indices of the labels that name a language exactly, or else up to its region.

    >>> naming("pt-BR", ["English", "pt_PT", "por_BR"]), naming("zh-Hans", ["zh-TW", "Chinese"])
    ([2], [1])
    """
    if not (wanted := find_language(code)):
        return []
    found = {
        i: x for i, x in enumerate(map(find_language, labels)) if x and _same_language(x, wanted)
    }
    return [i for i, language in found.items() if language == wanted] or list(found)


def _same_language(first: "Language", second: "Language") -> bool:
    """Returns whether two languages are the same, and in the same script if both imply one."""
    # Corpora call written Norwegian by either code.
    if first.language != second.language and {first.language, second.language} != {"no", "nb"}:
        return False
    both_specific = all(language.script or language.territory for language in (first, second))
    return not both_specific or first.maximize().script == second.maximize().script


def varieties(code: str, labels: Sequence[str]) -> list[str]:
    """Returns the labels that name a variety of a language, as Southern Pashto is of Pashto.

    >>> varieties("ps", ["pbt_Arab", "pes_Arab"])
    ['pbt_Arab']
    """
    from langcodes.data_dicts import MACROLANGUAGES

    wanted, found = find_language(code), zip(labels, map(find_language, labels), strict=True)
    return [
        x
        for x, y in found
        if wanted and y and MACROLANGUAGES.get(str(y.language)) == wanted.language
    ]


def likeliest(code: str, labels: Sequence[str]) -> list[str]:
    """Returns those labels of a language that have the script which its code states or implies.

    A code without a script or a region keeps all labels if none has the usual script.

    >>> [likeliest(code, ["zho_Hant", "zho_Hans"]) for code in ("zh", "zh-TW", "zh-Latn")]
    [['zho_Hans'], ['zho_Hant'], []]
    """
    if not (wanted := find_language(code)):
        return []
    scripts = {x: found.maximize().script for x in labels if (found := find_language(x))}
    fitting = [label for label, script in scripts.items() if script == wanted.maximize().script]
    return fitting if fitting or wanted.script or wanted.territory else list(labels)
