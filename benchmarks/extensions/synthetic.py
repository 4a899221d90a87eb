"""Trains the demo's small model on a made-up corpus, with the ordinary command."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path


def train(workdir: Path, pairs: Iterable[tuple[str, str]], *settings: str) -> Path:
    corpus = workdir.with_suffix(".tsv")
    corpus.parent.mkdir(parents=True, exist_ok=True)
    corpus.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    settings = (f"data.train={corpus}", "data.valid=", "data.test=", *settings)
    command = [sys.executable, "-m", "t2t_jax", "train", "--config", "demo", "--workdir", workdir]
    subprocess.run([*command, *(f"--config.{setting}" for setting in settings)], check=True)
    return workdir
