"""The entries of `data.train`, `data.valid` and `data.test`: a corpus each, and how it is used."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from t2t_jax.errors import UserError, require
from t2t_jax.settings import from_dict

MAX_ENTRIES = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """A corpus in one direction. What it leaves out comes from the `data` section."""

    corpus: str
    source_lang: str = ""
    target_lang: str = ""
    weight: float | None = None
    prefix: str | None = None

    def __post_init__(self) -> None:
        require(self.corpus, "corpus is empty. Name one.")
        positive = self.weight is None or self.weight > 0
        require(positive, f"weight is {self.weight}; it must be above 0. Or leave the corpus out.")

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang

    def __str__(self) -> str:
        return f"{self.corpus} ({self.source_lang}-{self.target_lang})"


def parse_entries(key: str, written: str | list[Any], languages: tuple[str, str]) -> list[Entry]:
    """Returns the entries of a config key. `languages` are for those that name none."""
    items = [written] if isinstance(written, str) else written
    require(len(items) <= MAX_ENTRIES, f"{key} may list at most {MAX_ENTRIES:,} corpora.")
    defaults = {"source_lang": languages[0], "target_lang": languages[1]}
    entries = [
        from_dict(Entry, defaults | _fields(key, item), f"{key}[{index}].")
        for index, item in enumerate(items)
        if item != ""
    ]
    for entry in entries:
        require(
            all(entry.languages) and entry.source_lang != entry.target_lang,
            f"{key} lists {entry}. Give it two languages, each with its own name.",
        )
        require(key == "train" or entry.weight is None, f"{key} takes no weights. Leave them out.")
    return entries


def _fields(key: str, item: Any) -> dict[str, Any]:
    match item.to_dict() if hasattr(item, "to_dict") else item:
        case str(corpus):
            return {"corpus": corpus}
        case [corpus, weight]:
            return {"corpus": corpus, "weight": weight}
        case Mapping() as fields:
            return dict(fields)
    raise UserError(
        f'{key} must list corpora, as "a.tsv" or {{"corpus": "a.tsv", "target_lang": "fr"}}, and '
        f"not {item!r:.60}."
    )
