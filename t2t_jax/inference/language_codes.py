"""Finds a language that a caller names among those of a model, or refuses it with their list."""

from t2t_jax.errors import UserError, require
from t2t_jax.languages import naming


def known(side: str, code: str, languages: list[str]) -> str:
    """Returns the model's own code for a language.

    >>> known("target", "deu", ["de", "zh"])
    'de'
    """
    if code in languages:
        return code
    found = naming(code, languages)
    require(
        len(found) == 1,
        f"This model has no {side} language {code!r:.40}. It has {', '.join(languages)}.",
    )
    return languages[found[0]]


def target_among(code: str | None, targets: list[str]) -> str:
    """Returns the target language that is named, or else the only one."""
    if not code and len(targets) > 1:
        raise no_target(targets)
    return known("target", code or targets[0], targets)


def no_target(targets: list[str]) -> UserError:
    return UserError(
        "This model has several target languages. Name one with --target-lang (target_lang): "
        f"{', '.join(targets)}."
    )
