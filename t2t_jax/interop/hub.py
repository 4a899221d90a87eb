"""Fetches a model from the Hugging Face Hub, and reads the files of such a folder."""

import io
import json
import pickle
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
from etils import epath

from t2t_jax.errors import UserError, require

Tensors = dict[str, np.ndarray]

DIRECTIONS_FILE = "directions.json"  # ours, in the export of a model with several directions

_DTYPES = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": jnp.bfloat16}
_FETCH_AGAIN = "Download it again; in a git clone, with `git lfs pull`."
# Either format may be one file, or shards with an index. The pickle format needs PyTorch.
_SAFETENSORS, _PICKLE = "model.safetensors", "pytorch_model.bin"


def download(name: str, *patterns: str) -> epath.Path:
    """Downloads a model's files that match the patterns, and returns their folder in the cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return epath.Path(snapshot_download(name, allow_patterns=[*patterns]))
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} is not a folder, and the Hugging Face Hub did not give it. Check the name.\n"
            f"The Hub's client says: {reason:.300}"
        ) from error


def download_model(name: str) -> epath.Path:
    """Downloads a model's settings, tokenizer and weights, as safetensors if it has them."""
    folder = download(name, "*.json", "*.spm", "spiece.model", "model*.safetensors")
    return folder if _weight_files(folder, _SAFETENSORS) else download(name, "pytorch_model*.bin")


def read_settings(path: epath.Path, *, optional: bool = False) -> dict[str, Any]:
    """Reads a JSON object from a file. A missing `optional` file gives {}."""
    if optional and not path.exists():
        return {}
    require(path.exists(), f"{path} does not exist. Save the model together with its tokenizer.")
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from error
    require(isinstance(content, dict), f"{path} holds no JSON object. Restore it from a copy.")
    return dict(content)


def read_tensors(folder: epath.Path) -> Tensors:
    """Returns all weights in a model's folder, in float32."""
    paths = _weight_files(folder, _SAFETENSORS) or _weight_files(folder, _PICKLE)
    require(paths, f"{folder} has neither {_SAFETENSORS} nor {_PICKLE}. Save the weights there.")
    tensors: Tensors = {}
    for path in paths:
        tensors |= _read_pickle(path) if path.suffix == ".bin" else _read_safetensors(path)
    return tensors


def _weight_files(folder: epath.Path, name: str) -> list[epath.Path]:
    if (folder / name).exists():
        return [folder / name]
    index = read_settings(folder / f"{name}.index.json", optional=True)
    return [folder / shard for shard in sorted(set(index.get("weight_map", {}).values()))]


def _read_safetensors(path: epath.Path) -> Tensors:
    try:
        entries = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). {_FETCH_AGAIN}") from error
    tensors = {}
    for name, entry in entries:
        require(
            entry["dtype"] in _DTYPES,
            f"{name} in {path} is {entry['dtype']}. Use weights that are not quantised.",
        )
        flat = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]])
        tensors[name] = flat.reshape(entry["shape"]).astype(np.float32, copy=False)
    return tensors


def _read_pickle(path: epath.Path) -> Tensors:
    try:
        import torch
    except ImportError as error:
        raise UserError(
            f"Reading {path} needs PyTorch. Install t2t-jax with its extra `torch`."
        ) from error
    try:
        state = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
        return {name: tensor.detach().float().numpy() for name, tensor in state.items()}
    except (pickle.UnpicklingError, RuntimeError, EOFError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or holds more than weights. {_FETCH_AGAIN}") from error
