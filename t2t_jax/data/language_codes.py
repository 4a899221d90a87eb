"""Finds a language that a caller names among those of a model, or refuses it with their list."""

import difflib

from t2t_jax.errors import UserError, require
from t2t_jax.languages import likeliest

_LISTED = 30  # of more languages, a message gives only the nearest


def matches(code: str, languages: list[str]) -> list[str]:
    """Returns the model's own codes that fit a language, which is one unless that is unclear.

    >>> [matches(code, ["deu_Latn", "zho_Hans", "zho_Hant"]) for code in ("de", "zh", "fr")]
    [['deu_Latn'], ['zho_Hans'], []]
    """
    if code in languages:
        return [code]
    # Beside ru, MADLAD-400 has a tag RU, which is a country.
    return likeliest(code, [x for x in languages if not x[:1].isupper()] or languages)


def known(side: str, code: str, languages: list[str], mend: str = "") -> str:
    """Returns the model's own code for a language. `side` is "source", "target" or ""."""
    found, what = matches(code, languages), f"{side} language".strip()
    if not found:
        listed = choices(code, languages)
        raise UserError(f"This model has no {what} {code!r:.40}. {listed} {mend}".strip())
    require(len(found) == 1, f"The {what} {code!r:.40} may be {' or '.join(found)}. Name one.")
    return found[0]


def choices(code: str, languages: list[str]) -> str:
    """Returns a sentence that lists a model's languages, or those that are nearest to a code."""
    if len(languages) <= _LISTED:
        return f"It has {', '.join(languages)}."

    def likeness(own: str) -> float:
        forms = own.lower(), own.lower().partition("_")[0]
        return max(difflib.SequenceMatcher(None, code.lower()[:40], x).ratio() for x in forms)

    nearest = sorted(languages, key=likeness, reverse=True)[:5]
    return f"The nearest of its {len(languages)} are {', '.join(nearest)}."


def target_among(code: str | None, targets: list[str]) -> str:
    """Returns the target language that is named, or else the only one."""
    if not code and len(targets) > 1:
        raise unnamed("target", targets)
    return known("target", code or targets[0], targets)


def unnamed(side: str, languages: list[str]) -> UserError:
    listed = ", ".join(languages[:_LISTED]) + ", .." * (len(languages) > _LISTED)
    return UserError(
        f"This model has several {side} languages. Name one with --{side}-lang ({side}_lang): "
        f"{listed}."
    )
