"""Keeps traced programs on disk, since JAX finds a compiled one only after tracing it again."""

import contextlib
import functools
import hashlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
from etils import epath

import t2t_jax
from t2t_jax.errors import UserError
from t2t_jax.files import write_whole
from t2t_jax.layers import KeyValues
from t2t_jax.model import TransformerConfig

jax.export.register_namedtuple_serialization(KeyValues, serialized_name="t2t_jax.KeyValues")

_folder: Path | None = None


def cache_traces(folder: Path | None) -> None:
    """Names the cache's folder. Only a process that runs our code unchanged may have one."""
    global _folder
    _folder = folder


def traced_once(program: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function under `jax.jit`, whose first argument is the model's config."""

    @functools.wraps(program)
    def cached(config: TransformerConfig, *arguments: Any) -> Any:
        if not _folder or config.factory:  # we cannot tell if the user's code has changed
            return program(config, *arguments)
        leaves, tree = jax.tree.flatten(arguments)
        arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array)}
        shapes = jax.eval_shape(lambda *x: x, *arrays.values())

        def of_arrays(*values: Any) -> Any:
            given = dict(enumerate(leaves)) | dict(zip(arrays, values, strict=True))
            return program(config, *jax.tree.unflatten(tree, given.values()))

        static = [x for i, x in enumerate(leaves) if i not in arrays]
        key = program.__name__, config, tree, static, shapes, jax.config.values, _code_version()
        exported = _stored(
            _folder / hashlib.sha256(repr(key).encode()).hexdigest(),
            lambda: jax.export.export(jax.jit(of_arrays), platforms=["cpu"])(*shapes).serialize(),
        )
        return jax.export.deserialize(bytearray(exported)).call(*arrays.values())

    return cached


def _stored(path: Path, make: Callable[[], bytearray]) -> bytes:
    """Returns the file's bytes or, if it is absent or damaged, makes and stores them."""
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    made = bytes(make())
    with contextlib.suppress(OSError, UserError):  # read-only, full, or being written by another
        write_whole(epath.Path(path), zlib.compress(made))
    return made


@functools.cache
def _code_version() -> tuple[str, ...]:
    """Goes by our source and not its version number, which an edited checkout keeps."""
    files = sorted(Path(t2t_jax.__file__).parent.rglob("*.py"))
    source = hashlib.sha256(b"".join(file.read_bytes() for file in files))
    return source.hexdigest(), jax.__version__, flax.__version__
