"""Writes a model in another toolkit's format."""

import functools
import logging
import tempfile
from pathlib import Path

import numpy as np
from etils import epath

from t2t_jax.compatibility import Capability
from t2t_jax.errors import require
from t2t_jax.files import require_empty_folder, write_json, write_whole
from t2t_jax.interop import ct2, marian
from t2t_jax.interop.hub import DIRECTIONS_FILE
from t2t_jax.model import Weights
from t2t_jax.model.support import obstacles
from t2t_jax.storage.model_folder import ModelSpec

log = logging.getLogger(__name__)


def export(
    spec: ModelSpec, weights: Weights, format_name: str, output: epath.Path, int8: bool
) -> None:
    (settings, vocabulary), is_marian = spec, format_name == "marian"
    require_empty_folder(output)
    require(not (int8 and is_marian), "The marian format has no int8. Use ctranslate2.")
    parts = ", ".join(obstacles(settings.model, Capability.EXPORT))
    require(not parts, f"A model with {parts} cannot be written in another toolkit's format.")
    keys = (marian if is_marian else ct2).inexpressible(settings.model)
    named = ", ".join(f"model.{key}={getattr(settings.model, key)}" for key in keys)
    fits_other = is_marian and not ct2.inexpressible(settings.model)
    mend = "Use --format ctranslate2." if fits_other else "Train with the default instead."
    require(not keys, f"The {format_name} format cannot express {named}. {mend}")

    write = marian.write if is_marian else functools.partial(ct2.write, int8=int8)
    with tempfile.TemporaryDirectory() as scratch:  # the libraries write to local folders only
        write(Path(scratch), spec, {name: np.asarray(w) for name, w in weights.items()})
        for path in Path(scratch).iterdir():
            write_whole(output / path.name, path.read_bytes())
    write_whole(output / "source.spm", vocabulary.source.serialized)
    write_whole(output / "target.spm", vocabulary.target.serialized)
    log.info("Wrote %s", output)
    if settings.directions:
        prefixes = ", ".join(f"{x.prefix!r} for {x}" for x in settings.directions if x.prefix)
        write_json(output / DIRECTIONS_FILE, {"directions": list(map(vars, settings.directions))})
        if prefixes:
            log.warning("Callers must put a prefix before each source: %.1000s", prefixes)
    elif settings.prefix:
        log.warning("Callers must put the model's prefix before each source: %r", settings.prefix)
