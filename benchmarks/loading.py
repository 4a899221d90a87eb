"""Measures the most memory that loading a model takes, beside the size of its weights' files.

    python benchmarks/loading.py facebook/bart-large-cnn [bfloat16]

On a CPU, that includes the loaded weights themselves. It reads the memory from Linux's /proc.
"""

import re
import sys
import time
from pathlib import Path

import jax

from t2t_jax import Translator
from t2t_jax.interop import hub
from t2t_jax.interop.loading import is_hub_name


def memory(kind: str) -> int:
    return 1024 * int(re.findall(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main(model: str, weight_dtype: str = "float32") -> None:
    folder = Path(hub.download_weights(model) if is_hub_name(model) else model)
    size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    jax.numpy.zeros(1).block_until_ready()
    idle, start = memory("VmRSS"), time.perf_counter()
    Translator.load(model, weight_dtype=weight_dtype)
    seconds, peak = time.perf_counter() - start, memory("VmHWM") - idle
    print(f"{size / 1e9:.2f} GB of files took {seconds:.1f} s. Idle: {idle / 1e9:.2f} GB.")
    print(f"The peak above that is {peak / 1e9:.2f} GB, or {peak / size:.2f} times the files.")


if __name__ == "__main__":
    main(*sys.argv[1:])
