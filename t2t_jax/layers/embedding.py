"""Token embeddings (section 3.4) and positional encodings (section 3.5)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from t2t_jax.shapes import check_width


def look_up(table: Float[Array, "size d"], ids: Int[Array, "*batch"]) -> Float[Array, "*batch d"]:
    """table[ids], which on an Explicit mesh is sharded as the ids are."""
    table, sharding, wanted = jnp.asarray(table), jax.typeof(ids).sharding, None
    if sharding.mesh.explicit_axes:
        table = jax.reshard(table, sharding.update(spec=()))  # its gradient needs to know the mesh
        wanted = sharding.update(spec=(*sharding.spec, None))
    return table.at[ids].get(mode="clip", out_sharding=wanted)


class Embedding(nnx.Module):
    """A table of vectors, which a lookup multiplies by sqrt(d_model) to reach unit variance."""

    def __init__(self, size: int, d_model: int, *, rngs: nnx.Rngs) -> None:
        self.table = nnx.Param(jax.random.normal(rngs.params(), (size, d_model)) * d_model**-0.5)

    def __call__(self, ids: Int[Array, "*batch"]) -> Float[Array, "*batch d_model"]:
        table = self.table[...]
        return look_up(table, ids) * table.shape[1] ** 0.5

    def logits(self, x: Float[Array, "*batch d_model"]) -> Float[Array, "*batch size"]:
        """The table as an output layer, whose result is always float32."""
        table = self.table[...].astype(x.dtype)
        check_width("x", x, table.shape[1])
        return jnp.einsum("...d,vd->...v", x, table, preferred_element_type=jnp.float32)


def sinusoids(positions: Int[Array, "*batch"], d_model: int) -> Float[Array, "*batch d_model"]:
    """PE(pos, 2i) = sin(pos / 10000^(2i / d_model)), and PE(pos, 2i + 1) is the cosine."""
    dimension = jnp.arange(d_model)
    angles = positions[..., None] / 10_000 ** (dimension // 2 * 2 / d_model)
    return jnp.where(dimension % 2 == 0, jnp.sin(angles), jnp.cos(angles))
