"""Which positions self-attention reaches. In the paper it reaches all of them."""

import dataclasses
from typing import Any, ClassVar

from jaxtyping import Array, Int

from t2t_jax.compatibility import EVERYTHING, Traits
from t2t_jax.layers.attention import AttentionFunction
from t2t_jax.layers.masks import Mask, made_causal


@dataclasses.dataclass(frozen=True)
class AttentionPattern:
    """The interface of all patterns. Its methods are those of full attention."""

    traits: ClassVar[Traits] = Traits()

    def mask(self, given: Mask | None, length: int, causal: bool) -> Mask | None:
        """Returns self-attention's mask for whole rows, which hides at least what `given` does."""
        return made_causal(given, length) if causal else given

    def cached_mask(self, visible: Any, offsets: Int[Array, "#batch queries keys"]) -> Any:
        """Returns the mask over a cache. An offset is the key's position minus the query's."""
        return visible

    def attention_function(self, attend: AttentionFunction) -> AttentionFunction:
        """Returns a function that can read this pattern's masks, and leaves others to `attend`."""
        return attend

    def keys_per_query(self, length: int, causal: bool) -> int:
        """Returns how many scores are computed for each query, for counting FLOPs."""
        return length


class FullAttention(AttentionPattern):
    """Lets each position attend to all that its mask allows."""

    traits = Traits(EVERYTHING)
