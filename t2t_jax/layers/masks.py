"""Which positions may attend to which. True means "may attend"."""

import abc
import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Shaped

from t2t_jax.shapes import check_array

Positions = Int[Array, "*#pairs"]


class MaskRule(abc.ABC):
    """A mask that is not spelled out, so that an attention function can spare itself work."""

    @abc.abstractmethod
    def dense(self) -> Bool[Array, "#batch queries keys"]:
        """Returns the mask as an array of booleans."""

    @abc.abstractmethod
    def at(self, queries: Positions, keys: Positions) -> Bool[Array, "#batch *pairs"]:
        """Returns the mask at some pairs of positions only, without spelling all of it out."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SegmentMask(MaskRule):
    """Hides the padding and the other sentences of a row, in a form that fused kernels can read.

    Segments number a row's sentences from 1, with 0 for padding.

    >>> segments = jnp.array([[1, 1, 2, 0]])
    >>> SegmentMask(segments, segments).dense()[0, 0].tolist()
    [True, True, False, False]
    """

    queries: Int[Array, "batch queries"]
    keys: Int[Array, "batch keys"]
    causal: bool = dataclasses.field(default=False, metadata={"static": True})

    def dense(self) -> Bool[Array, "batch queries keys"]:
        mask = _same_sentence(self.queries[:, :, None], self.keys[:, None, :])
        return mask & causal_mask(mask.shape[1]) if self.causal else mask

    def at(self, queries: Positions, keys: Positions) -> Bool[Array, "batch *pairs"]:
        mask = _same_sentence(self.queries[:, queries], self.keys[:, keys])
        return mask & (keys <= queries) if self.causal else mask


def _same_sentence(query: Int[Array, "*#pairs"], key: Int[Array, "*#pairs"]) -> Bool[Array, "..."]:
    return (query == key) & (key != 0)


# An axis of length 1 is broadcast. The form with heads is Flax's, whose masks are ones and zeros.
Mask = Bool[Array, "#batch #queries keys"] | Shaped[Array, "#batch #heads #queries keys"] | MaskRule


def padding_mask(tokens: Int[Array, "batch keys"], pad_id: int) -> Bool[Array, "batch 1 keys"]:
    """Returns a mask that hides the keys whose token is `pad_id`."""
    check_array("tokens", tokens, jnp.integer, batch=None, keys=None)
    return (tokens != pad_id)[:, None, :]


def causal_mask(length: int) -> Bool[Array, "1 length length"]:
    """Returns a mask that hides later positions from each query (section 3.2.3)."""
    return jnp.tri(length, dtype=bool)[None]


def made_causal(mask: Mask | None, length: int) -> Mask:
    """Returns a mask that hides later positions, as well as all that `mask` hides."""
    if isinstance(mask, SegmentMask):
        return dataclasses.replace(mask, causal=True)
    return causal_mask(length) if mask is None else causal_mask(length) & spelled_out(mask)


def spelled_out(mask: Mask) -> Bool[Array, "#batch *heads #queries keys"]:
    """Returns booleans, with an axis of heads only if the heads have masks of their own."""
    if isinstance(mask, MaskRule):
        return mask.dense()
    return (mask[:, 0] if mask.ndim == 4 and mask.shape[1] == 1 else mask).astype(bool)


def check_mask(
    name: str, mask: Mask | None, batch: int, queries: int, keys: int, heads: int | None = None
) -> None:
    if isinstance(mask, SegmentMask):
        check_array(f"{name}.queries", mask.queries, jnp.integer, batch=batch, queries=queries)
        check_array(f"{name}.keys", mask.keys, jnp.integer, batch=batch, keys=keys)
    elif getattr(mask, "ndim", None) == 4:
        check_array(
            name, mask, jnp.generic, 3, batch=batch, heads=heads, queries=queries, keys=keys
        )
    elif not isinstance(mask, MaskRule | None):
        check_array(name, mask, jnp.bool, 2, batch=batch, queries=queries, keys=keys)
