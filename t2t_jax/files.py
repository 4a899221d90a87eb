"""Writing files whole, and reading versioned JSON, locally or in a bucket."""

import json
from typing import Any

from etils import epath

from t2t_jax.errors import UserError, require

FORMAT_VERSION = 1


def is_remote(path: epath.Path) -> bool:
    return "://" in str(path)


def write_whole(path: epath.Path, content: bytes) -> None:
    """Writes all of a file or none: a failure or a kill leaves what was there before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_remote(path):  # a bucket cannot rename, but shows an object only once it is complete
        path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise UserError(
            f"Could not write {path}: {error.strerror}. Make room there, and run the command again."
        ) from error


def write_json(path: epath.Path, content: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2)
    write_whole(path, f"{text}\n".encode())


def read_json(path: epath.Path) -> dict[str, Any]:
    """Reads what `write_json` wrote."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from error
    require(
        isinstance(content, dict) and "format_version" in content,
        f"{path} has no format_version, so t2t-jax did not write it. Name another folder.",
    )
    version = content.pop("format_version")
    require(
        version == FORMAT_VERSION,
        f"{path} has format_version {version!r}, and this release reads {FORMAT_VERSION}. "
        "Upgrade t2t-jax.",
    )
    return dict(content)
