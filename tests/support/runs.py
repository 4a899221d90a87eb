"""Runs the command as a user does."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from t2t_jax.cli import main
from t2t_jax.data.corpora import numbers

COMMAND = [sys.executable, "-m", "t2t_jax"]
SMALL = {
    "model.num_encoder_layers": 1,
    "model.num_decoder_layers": 1,
    "model.d_model": 16,
    "model.d_ff": 32,
    "model.num_heads": 2,
    "model.dropout": 0.1,
    "model.dtype": "float32",
    "train.steps": 20,
    "train.batch_tokens": 200,
    "train.warmup_steps": 5,
    "train.decay_steps": 10**6,  # so that a run of any length has the same rates
    "train.log_every": 2,
    "train.eval_every": 10,
    "train.checkpoint_every": 4,
    "train.keep_checkpoints": 3,
    "decode.extra_length": 6,
    "decode.beam_size": 1,
    "data.test": "",
}


def command(*arguments, stdin=b"", status=0, env=None, **options):
    """In a process of its own."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        timeout=300,
        env=os.environ | (env or {}),
        **options,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    assert result.returncode == status, result.stderr
    return result


def refusal(*arguments):
    """The message with which the command, run in this process, refuses."""
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    message = stop.value.code
    assert message.startswith("Error: ")
    assert message.count("\n") <= 1
    return message


def wait_for(process, condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.002)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))
    return str(path)


def evaluate(capsys, *arguments):
    main(["evaluate", "--json", *map(str, arguments)])
    return json.loads(capsys.readouterr().out)


def write_numbers(path, values):
    path.write_text("".join(f"{numbers.english(n)}\t{numbers.german(n)}\n" for n in values))


class Run:
    def __init__(self, folder):
        self.folder, self.workdir = folder, folder / "run"
        write_numbers(folder / "train.tsv", range(0, 900, 3))
        write_numbers(folder / "valid.tsv", [1, 22, 34])

    def arguments(self, changes=None, command="train"):
        data = {f"data.{split}": self.folder / f"{split}.tsv" for split in ("train", "valid")}
        overrides = [f"--config.{k}={v}" for k, v in (SMALL | data | (changes or {})).items()]
        return [command, "--config", "demo", "--workdir", str(self.workdir), *overrides]

    def train(self, changes=None, **options):
        return command(*self.arguments(changes), **options)

    def start(self, changes=None, *arguments, env=None):
        return subprocess.Popen(
            [*COMMAND, *self.arguments(changes), *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | (env or {}),
        )

    def copy_to(self, folder):
        shutil.copytree(self.workdir, folder / "run")
        return Run(folder)

    def metrics(self):
        lines = (self.workdir / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def has_logged(self, step):
        path = self.workdir / "metrics.jsonl"
        return path.exists() and f'"step": {step},' in path.read_text()

    def losses(self):
        return [(line["step"], line["loss"]) for line in self.metrics()]

    def files(self):
        return {path: path.read_bytes() for path in self.workdir.rglob("*") if path.is_file()}

    def weights(self):
        return (self.workdir / "model" / "model.safetensors").read_bytes()
