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

from t2t_jax.errors import UserError
from t2t_jax.files import is_remote, write_whole
from t2t_jax.layers import KeyValues
from t2t_jax.model import TransformerConfig

jax.export.register_namedtuple_serialization(KeyValues, serialized_name="t2t_jax.KeyValues")

_folder: epath.Path | None = None


def cache_traces(started: float) -> None:
    """Keeps traces in JAX's cache, for a process that began at this time and patches nothing."""
    global _folder
    settings = jax.config.values
    compiled = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    _code_version()  # which is remembered from here on
    # After an upgrade in mid-start, the files are not the code that this process has imported.
    unchanged = all(file.stat().st_ctime < started for file in _source_files())
    _folder = epath.Path(compiled) / "traced" if compiled and unchanged else None
    if _folder and is_remote(_folder):  # a round trip would cost what the cache saves
        _folder = None


def traced_once(program: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function under `jax.jit`, whose first argument is the config of a stock model."""

    @functools.wraps(program)
    def cached(config: TransformerConfig, *arguments: Any) -> Any:
        if not _folder:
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


def _stored(path: epath.Path, make: Callable[[], bytearray]) -> bytes:
    """Returns the file's bytes or, if it is absent or damaged, makes and stores them."""
    with contextlib.suppress(OSError, zlib.error):
        return zlib.decompress(path.read_bytes())
    made = bytes(make())
    with contextlib.suppress(OSError, UserError):  # read-only, full, or being written by another
        write_whole(path, zlib.compress(made))
    return made


@functools.cache
def _code_version() -> tuple[str, ...]:
    """Goes by our source and not its version number, which an edited checkout keeps."""
    source = hashlib.sha256(b"".join(file.read_bytes() for file in _source_files()))
    return source.hexdigest(), jax.__version__, flax.__version__


@functools.cache
def _source_files() -> list[Path]:
    return sorted(Path(__file__).parents[2].rglob("*.py"))
