"""What a run's model is for: the directions that it translates in, and their prefixes."""

from typing import Any

from t2t_jax.data.config import DataConfig
from t2t_jax.data.directions import SEVERAL, Direction, require_told_apart, trained_directions
from t2t_jax.data.language_codes import known
from t2t_jax.data.vocabulary import Tokenizer
from t2t_jax.storage.model_folder import ModelSpec

TASK_KEYS = ("source_lang", "target_lang", "prefix")


def run_directions(
    data: DataConfig, tokenizer: Tokenizer, trained: ModelSpec | None = None
) -> list[Direction]:
    """Returns the config's directions, after those that the run has been trained in so far."""
    earlier = trained.settings.all_directions if trained else []
    directions = list(dict.fromkeys([*earlier, *trained_directions(data, tokenizer)]))
    if tokenizer.marks_language:
        for direction in directions:
            for side, code in zip(("source", "target"), direction.languages, strict=True):
                known(side, code, list(tokenizer.languages), "Or add it with data.extend_vocab.")
        return directions
    require_told_apart(
        directions,
        "Give each corpus a prefix that names its target language, or start a new run. With "
        "train.init_from, set data.extend_vocab in that run.",
    )
    return directions


def task_settings(directions: list[Direction]) -> dict[str, Any]:
    """Returns the fields of `ModelSettings` that state these directions."""

    def common(key: str, otherwise: str) -> str:
        values = {getattr(direction, key) for direction in directions}
        return values.pop() if len(values) == 1 else otherwise

    return {
        "source_lang": common("source_lang", SEVERAL),
        "target_lang": common("target_lang", SEVERAL),
        "prefix": common("prefix", ""),
        "directions": tuple(directions) if len(directions) > 1 else (),
    }


def task_changes(trained: ModelSpec, data: DataConfig) -> list[str]:
    """Lists the changes that would relabel what has been trained. Directions may come and go."""
    before = {direction.languages: direction for direction in trained.settings.all_directions}
    now = trained_directions(data, trained.vocabulary.source)
    kept = [(before[new.languages], new) for new in now if new.languages in before]
    changes = (
        f"data.{key} was {getattr(old, key)!r}, is now {getattr(new, key)!r}"
        for old, new in kept or zip(before.values(), now[:1], strict=False)
        for key in TASK_KEYS
        if getattr(old, key) != getattr(new, key)
    )
    return list(dict.fromkeys(changes))
