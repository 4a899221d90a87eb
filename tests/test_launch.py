"""The launch scripts, against stand-ins for gcloud and srun that start real local processes."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runs import Run, free_port, wait_for

ROOT = Path(__file__).parent.parent
TPU = [ROOT / "launch/tpu.sh", "--name", "n", "--zone=z", "--type", "v5litepod-16"]
AWKWARD = """it's a "run" $HOME `id` *"""


class Cloud:
    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment | {
            "PATH": f"{ROOT / 'tests/stand_ins'}:{os.environ['PATH']}",
            "CLOUD": str(folder),
            "PORT": str(free_port()),
            "PYTHON": sys.executable,
            "SLURM_JOB_ID": "7",
            "T2T_JAX_POLL_SECONDS": "1",
        }
        (folder / AWKWARD).mkdir()
        self.run = Run(folder / AWKWARD)

    def launch(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.launcher = subprocess.Popen(arguments, env=self.environment, **pipes)
        return self.launcher

    def read(self, name, separator="\n"):
        path = self.folder / name
        return path.read_text().split(separator)[:-1] if path.exists() else []

    def signal_tasks(self, number):
        for pid in self.read("pids")[-2:] + self.read("watcher"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), number)


@pytest.fixture
def cloud(tmp_path, pod_environment):
    cloud = Cloud(tmp_path, pod_environment)
    yield cloud
    if cloud.launcher.poll() is None:
        cloud.launcher.kill()
        cloud.signal_tasks(signal.SIGKILL)


@pytest.mark.pods
def test_a_tpu_job_is_launched_preempted_and_resumed(cloud, unbroken):
    arguments = cloud.run.arguments()
    launcher = cloud.launch(*TPU, "--evaluate", cloud.run.folder / "valid.tsv", "run", *arguments)
    wait_for(launcher, lambda: cloud.run.has_logged(10))
    (cloud.folder / "slice/state").write_text("PREEMPTED\n")
    cloud.signal_tasks(signal.SIGKILL)
    output, errors = launcher.communicate(timeout=280)

    assert launcher.returncode == 0, output + errors
    changes = [
        call.split()[1] for call in cloud.read("calls") if call.endswith(("create", "delete"))
    ]
    assert changes == ["create", "delete", "create"]
    assert len(cloud.read("pids")) == 4  # though every start was sent twice
    assert cloud.read("arguments", "\0") == arguments
    assert "Resuming from step" in output
    assert "BLEU" in output
    assert list(cloud.run.workdir.glob("evaluation/*/step-20.txt"))
    assert dict(cloud.run.losses()) == pytest.approx(dict(unbroken.losses()), abs=1e-3)


@pytest.mark.pods
def test_a_tpu_job_that_keeps_failing_is_given_up(cloud):
    launcher = cloud.launch(*TPU, "run", "train", "--nonsense", "--workdir", "gs://bucket/run")
    output, errors = launcher.communicate(timeout=120)
    assert launcher.returncode == 1
    assert "required: --config" in output
    assert "failed three times" in errors
    assert not (cloud.folder / "slice").exists()


@pytest.mark.pods
def test_slurm_tasks_find_each_other_and_requeue_when_stopped(cloud):
    arguments = cloud.run.arguments({"train.steps": 10**6})
    job = cloud.launch(ROOT / "launch/slurm.sh", *arguments)
    wait_for(job, lambda: cloud.run.has_logged(2))
    cloud.signal_tasks(signal.SIGTERM)
    errors = job.communicate(timeout=120)[1]
    assert job.returncode == 75, errors
    assert "on 2 x cpu" in errors
    assert cloud.read("calls") == ["scontrol requeue 7"]
    assert cloud.read("arguments", "\0") == arguments


def test_dry_runs_print_commands_and_run_none(cloud):
    output = cloud.launch(*TPU, "--dry-run", "run", "train", AWKWARD).communicate()[0]
    commands = [shlex.split(line) for line in output.splitlines()]
    assert {"--spot", "--runtime-version=v2-alpha-tpuv5-lite", "--zone=z"} <= set(commands[0])
    (start,) = (command[7] for command in commands if "'start'" in " ".join(command))
    assert shlex.split(start)[-2:] == ["train", AWKWARD]

    output = cloud.launch(ROOT / "launch/slurm.sh", "--dry-run", "train", AWKWARD).communicate()[0]
    assert shlex.split(output) == ["srun", "t2t-jax", "train", AWKWARD]
    assert cloud.read("calls") == cloud.read("pids") == []


@pytest.mark.parametrize("arguments", [["--watch"], ["--hypothesis", "out.txt"]])
def test_a_command_that_workers_cannot_share_is_refused_before_any_call(cloud, arguments):
    launcher = cloud.launch(*TPU, "run", "evaluate", *arguments)
    assert "a command that all workers share" in launcher.communicate()[1]
    assert launcher.returncode != 0
    assert cloud.read("calls") == []


@pytest.mark.pods
def test_a_running_tpu_job_is_neither_replaced_nor_deleted(cloud):
    endless = cloud.run.arguments({"train.steps": 10**6})
    try:
        for action in (["create"], ["install"], ["start", *endless]):
            assert cloud.launch(*TPU, *action).wait(timeout=60) == 0
        launcher = cloud.launch(*TPU, "run", "train", "--workdir", "gs://bucket/run")
        errors = launcher.communicate(timeout=120)[1]
    finally:
        cloud.signal_tasks(signal.SIGKILL)
    assert launcher.returncode == 1
    assert "is running another job" in errors
    assert "queued-resources delete" not in cloud.read("calls")
