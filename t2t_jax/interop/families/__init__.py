"""The families of models that transformers and we both have, by their `model_type` there."""

from typing import Protocol

from etils import epath

from t2t_jax.data.tokenizers.vocabulary import Vocabulary
from t2t_jax.interop.families import bart, marian, t5
from t2t_jax.interop.hub import Settings
from t2t_jax.model import TransformerConfig
from t2t_jax.storage.model_folder import ModelSpec
from t2t_jax.storage.tensors import StoredWeights


class Family(Protocol):
    """What the module of each family has. `theirs` is the content of a model's config.json."""

    def read_config(self, theirs: Settings) -> TransformerConfig:
        """Returns the architecture, as far as that can be known without the weights."""

    def read_weights(
        self, theirs: Settings, tensors: StoredWeights
    ) -> tuple[TransformerConfig, StoredWeights]:
        """Returns the architecture, with equal tables tied, and the weights under our names."""

    def read_vocabulary(self, folder: epath.Path, theirs: Settings) -> Vocabulary: ...

    def write(self, folder: epath.Path, spec: ModelSpec, weights: StoredWeights) -> None: ...


FAMILIES: dict[str, Family] = {
    "bart": bart,
    "m2m_100": bart,
    "marian": marian,
    "mbart": bart,
    "mt5": t5,
    "t5": t5,
}
