"""A corpus and a work folder on gs://, through the real clients and a server of our own."""

import json
import os
import re
import subprocess

import pytest

from tests.runs import COMMAND, Run, command

pytestmark = pytest.mark.pods


def test_a_run_in_a_bucket_resumes_past_half_written_and_damaged_checkpoints(unbroken, tmp_path):
    from tests.bucket import serve

    run = Run(tmp_path)
    run.workdir, data = "gs://bucket/run", {"data.train": "gs://bucket/train.tsv"}
    with serve(tmp_path) as (bucket, env):
        bucket.put("train.tsv", (tmp_path / "train.tsv").read_bytes())
        watch = [*COMMAND, "evaluate", "--model", run.workdir, "--data", tmp_path / "valid.tsv"]
        with subprocess.Popen(
            [*watch, "--watch", "--json", "--timeout", "5"],
            stdout=subprocess.PIPE,
            env=os.environ | env,
        ) as watcher:
            run.train(data | {"train.steps": 16}, env=env)
            assert json.loads(watcher.stdout.readlines()[-1])["step"] == 16
        assert watcher.returncode == 0
        bucket.forbidden = {name for name in bucket.objects if re.search("16/weights.*/d/", name)}
        average = ["average", "--workdir", run.workdir, "--last", 1, "--output", tmp_path / "mean"]
        assert "no sign of damage" in command(*average, env=env, status=1).stderr
        bucket.forbidden = set()
        del bucket.objects["run/checkpoints/16/commit_success.txt"]
        for name in [name for name in bucket.objects if name.startswith("run/checkpoints/12/w")]:
            bucket.put(name, b"")
        errors = run.train(data, env=env).stderr
        assert "checkpoints/12 cannot be read" in errors
        assert "Resuming from step" in errors
        assert command("translate", "--model", run.workdir, stdin=b"one", env=env).stdout.strip()

    lines = [json.loads(line) for line in bucket.objects["run/metrics.jsonl"].splitlines()]
    assert [(line["step"], line["loss"]) for line in lines] == unbroken.losses()
    assert bucket.objects["run/model/model.safetensors"] == unbroken.weights()
    assert any(name.startswith("run/tensorboard/events") for name in bucket.objects)
    assert any(name.startswith("run/checkpoints/12.damaged") for name in bucket.objects)
    assert not any(name.startswith("run/checkpoints/4/") for name in bucket.objects)
