"""launch/slurm.sh under real Slurm, on two nodes."""

import re
import shlex
import subprocess
import sys

import pytest

from t2t_jax.errors import UserError
from t2t_jax.parallel.startup import local_gpus
from tests.support.cluster import SCRIPT, slurm
from tests.support.machines import need
from tests.support.runs import Run

AWKWARD = """it's a "run" $HOME `id` *"""
TWO_TASKS = "--ntasks-per-node=2 --gpus-per-node=2"
NOTE_VARIABLES = "#!/bin/bash\nenv -0 >task$SLURM_PROCID\n"


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    with slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    yield running_cluster
    running_cluster.run("scancel", "--partition=all")


def variables(folder):
    """What each task has noted."""
    return [
        dict(entry.split("=", 1) for entry in path.read_text().split("\0")[:-1])
        for path in sorted(folder.glob("task?"))
    ]


def tasks_of(cluster, folder, options, command="train"):
    job = cluster.submit(folder, NOTE_VARIABLES, options, command)
    assert job.outcome() == ("COMPLETED", 0), job.log()
    return variables(folder)


def gpus_used(tasks):
    """By the numbers that their nodes give them."""
    return [
        [int(env["CUDA_VISIBLE_DEVICES"].split(",")[i]) for i in local_gpus(env)] for env in tasks
    ]


@pytest.mark.pods
def test_a_run_saves_before_its_time_limit_is_requeued_and_ends_as_an_unbroken_one(
    cluster, unbroken, tmp_path, pod_environment
):
    need("bindfs")
    (disk := tmp_path / AWKWARD).mkdir()
    run = Run(disk)
    # As NFS does, the second node goes on believing that what it once missed is absent.
    cluster.nodes[1].run("bindfs", "-o", "nonempty,negative_timeout=12", disk, disk)
    task = f'#!/bin/bash\nexec {shlex.quote(sys.executable)} -um tests.support.slurm_task "$@"\n'
    env = pod_environment | {"PYTHONPATH": str(SCRIPT.parent.parent)}
    options = "--nodes=2 --ntasks-per-node=1 --gpus-per-node=2"
    job = cluster.submit(tmp_path, task, options, *run.arguments(), env=env)

    job.wait_for(lambda: run.has_logged(2))
    job.limit(minutes=3)
    job.wait_for(lambda: job["Restarts"] == "1")
    job.limit(minutes=60)
    assert job.outcome() == ("COMPLETED", 1), job.log()

    log = job.log()
    stopped = re.search(r"Stopped and saved at step (\d+)\.", log)[1]
    assert f"Resuming from step {stopped}\n" in log
    assert "on 2 x cpu" in log
    assert "Task 1 has GPUs 0,1." in log
    assert [step for step, _ in run.losses()] == [step for step, _ in unbroken.losses()]
    assert dict(run.losses()) == pytest.approx(dict(unbroken.losses()), abs=1e-3)


@pytest.mark.pods
@pytest.mark.parametrize(
    ("arguments", "status", "requeued"),
    [
        ("train", 75, True),
        ("evaluate --watch", 75, True),
        ("translate", 75, False),
        ("train", 1, False),
    ],
)
def test_only_what_can_resume_is_requeued_even_if_one_task_is_slow_to_exit(
    cluster, tmp_path, arguments, status, requeued
):
    task = f"#!/bin/bash\nsleep $((4 * SLURM_PROCID))\nexit {status}\n"
    job = cluster.submit(tmp_path, task, TWO_TASKS, *arguments.split())
    job.wait_for(lambda: job.has_ended() or job["Restarts"] != "0")
    assert (job["Restarts"] != "0") == requeued, job.log()
    if not requeued:
        assert (job["JobState"], job["ExitCode"]) == ("FAILED", f"{status}:0")


@pytest.mark.pods
def test_a_cancelled_job_stays_cancelled(cluster, tmp_path):
    task = "#!/bin/bash\ntrap 'exit 75' TERM\ntouch task$SLURM_PROCID\nsleep 600 & wait\n"
    job = cluster.submit(tmp_path, task, TWO_TASKS, "train")
    job.wait_for(lambda: len(variables(tmp_path)) == 2)
    cluster.run("scancel", job.number)
    assert job.outcome() == ("CANCELLED", 0)


@pytest.mark.pods
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--ntasks-per-node=4 --gpus-per-node=4", [[0], [1], [2], [3]]),
        ("--ntasks-per-node=4 --gpus-per-node=4 --gpus-per-task=1", [[0], [1], [2], [3]]),
        ("--ntasks-per-node=2 --gpus-per-node=4 --nodes=2", [[0, 1], [2, 3]] * 2),
        ("--ntasks-per-node=2 --gpus-per-node=4 --nodes=2 --ntasks=3", [[0, 1], [2, 3], [0, 1]]),
        ("--ntasks-per-node=3 --gpus-per-node=4", [[0], [1], [2]]),
    ],
)
def test_tasks_see_all_gpus_of_their_node_and_take_equal_shares(
    cluster, tmp_path, caplog, options, expected
):
    tasks = tasks_of(cluster, tmp_path, options)
    assert gpus_used(tasks) == expected
    assert {env["CUDA_VISIBLE_DEVICES"] for env in tasks} == {"0,1,2,3"}
    assert caplog.text.count("stay idle") == (len(tasks) == 3)


@pytest.mark.pods
def test_tasks_keep_off_the_gpus_of_another_job(cluster, tmp_path):
    (tmp_path / "other").mkdir()
    options = f"{TWO_TASKS} --gpus-per-task=1 --nodelist=node1"
    other = cluster.submit(tmp_path / "other", "#!/bin/bash\nsleep 600\n", options, "train")
    other.wait_for(lambda: other["JobState"] == "RUNNING")
    assert gpus_used(tasks_of(cluster, tmp_path, options)) == [[2], [3]]


@pytest.mark.pods
@pytest.mark.parametrize(
    ("options", "expected"),
    [("", [[0, 1], [0, 1], [0, 1]]), ("--gpu-bind=none", [[0, 1], [2, 3], [0, 1]])],
)
def test_under_a_users_own_srun_a_task_numbers_its_gpus_among_those_that_it_sees(
    cluster, tmp_path, options, expected
):
    srun = f"salloc --nodes=2 --ntasks=3 --gpus-per-task=2 srun {options}".split()
    cluster.run(*srun, f"--chdir={tmp_path}", "bash", "-c", NOTE_VARIABLES)
    assert [local_gpus(env) for env in variables(tmp_path)] == expected


@pytest.mark.pods
def test_more_tasks_than_gpus_are_refused_unless_the_user_has_chosen_devices(cluster, tmp_path):
    for env in tasks_of(cluster, tmp_path, "--ntasks-per-node=3 --gpus-per-node=2"):
        with pytest.raises(UserError, match="3 tasks cannot each have 1 of this node's 2 GPUs"):
            local_gpus(env)
    assert local_gpus(env | {"JAX_LOCAL_DEVICE_IDS": "0"}) is None


@pytest.mark.pods
@pytest.mark.parametrize(("command", "cpus"), [("train", ["6", "6"]), ("prepare", ["32"])])
def test_tasks_get_the_cpus_asked_for_and_a_lone_one_gets_all(cluster, tmp_path, command, cpus):
    options = "--exclusive --ntasks-per-node=2 --gpus-per-node=0 --cpus-per-task=3"
    tasks = tasks_of(cluster, tmp_path, options, command)
    assert [env["SLURM_CPUS_ON_NODE"] for env in tasks] == cpus


def test_a_dry_run_prints_the_command_and_awkward_arguments_stay_text():
    output = subprocess.check_output([SCRIPT, "--dry-run", "train", AWKWARD], text=True)
    words = shlex.split(output)
    assert [words[0], *words[-3:]] == ["srun", "t2t-jax", "train", AWKWARD]
