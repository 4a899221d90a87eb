"""The user's own metric, such as COMET or a task's accuracy."""

import re
from collections.abc import Sequence

from t2t_jax.errors import UserError, require
from t2t_jax.plugins import import_named

# Its figure goes beside these, and must not take the place of one.
_TAKEN = re.compile(r"(compound_split_|baseline_)?(bleu|chrf)(_\w+)?|exact|perplexity|step")


class OwnMetric:
    """Calls a function of (sources, translations, references). A higher result is better."""

    def __init__(self, key: str, import_name: str) -> None:
        self._function, self._label = import_named(key, import_name), f"{key}={import_name}"
        self.name = import_name.partition(":")[2]
        require(
            not _TAKEN.fullmatch(self.name),
            f"{self._label} has the name of a built-in figure. Rename the function.",
        )

    def __call__(
        self, sources: Sequence[str] | None, translations: Sequence[str], references: Sequence[str]
    ) -> float:
        # Copies, so that the function cannot change what the other metrics are given.
        score = self._function(sources and list(sources), list(translations), list(references))
        try:
            return float(score)
        except (TypeError, ValueError) as error:
            raise UserError(
                f"{self._label} returned {score!r:.40}; it must return one number for all."
            ) from error
