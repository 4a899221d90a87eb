"""Real Slurm on two machines, each of which claims four GPUs that are only device files."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from tests.support.machines import need, network, until

SCRIPT = Path(__file__).parents[2] / "launch/slurm.sh"
_CONFIG = """\
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
GresTypes=gpu
NodeName=node[1-2] CPUs=32 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES State=UP

# Jobs start at once, and a requeued one after 15 seconds instead of 120.
SchedulerParameters=batch_sched_delay=0,sched_interval=1
AuthInfo=cred_expire=15
MessageTimeout=60

# Some sites end a step as soon as one of its tasks has ended.
KillOnBadExit=1
WaitTime=1
KillWait=1
"""


class Cluster:
    def __init__(self, folder, nodes):
        self.folder, self.nodes = folder, nodes

    def environment(self, env=os.environ):
        """Turns Slurm's commands to this cluster, even inside a job of another."""
        ours = {k: v for k, v in env.items() if not k.startswith(("SLURM", "SBATCH", "SRUN"))}
        return ours | {"SLURM_CONF": str(self.folder / "slurm.conf")}

    def run(self, *command, env=os.environ):
        return self.nodes[0].run(*command, env=self.environment(env))

    def submit(self, folder, program, options, *arguments, env=os.environ):
        """Submits slurm.sh, with the text of a script that it will find as t2t-jax."""
        (folder / "t2t-jax").write_text(program)
        (folder / "t2t-jax").chmod(0o755)
        env = env | {"PATH": f"{folder}:{env['PATH']}"}
        sbatch = ["sbatch", "--parsable", f"--chdir={folder}", "--output=log", *options.split()]
        return Job(self, self.run(*sbatch, SCRIPT, *arguments, env=env).strip(), folder)


class Job:
    def __init__(self, cluster, number, folder):
        self.cluster, self.number, self.folder = cluster, number, folder

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S*)", self.control("show", "job", self.number))[1]

    def control(self, *arguments):
        return self.cluster.run("scontrol", *arguments)

    def limit(self, minutes):
        self.control("update", f"JobId={self.number}", f"TimeLimit={minutes}")

    def log(self):
        return (self.folder / "log").read_text() if (self.folder / "log").exists() else ""

    def has_ended(self):
        # Not by the other states, since a running job is for a moment SIGNALING, or REQUEUED.
        return self["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")

    def wait_for(self, condition):
        until(lambda: condition() or self.has_ended(), self.log)
        assert condition(), self.log()

    def outcome(self):
        until(self.has_ended, self.log)
        return self["JobState"], int(self["Restarts"])


@contextlib.contextmanager
def slurm(folder):
    need("slurmctld", "slurmd", "sbatch")
    (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
    for number in range(4):
        (folder / f"gpu{number}").symlink_to("/dev/null")
    with network(folder, "node1", "node2") as nodes, open(folder / "log", "a") as log:
        cluster = Cluster(folder, nodes)
        daemon = {"env": cluster.environment(), "stdout": log, "stderr": subprocess.STDOUT}
        nodes[0].start("slurmctld", "-D", "-i", **daemon)
        for node in nodes:
            (folder / node.name).mkdir()
            node.start("slurmd", "-D", **daemon)
        idle = ["sinfo", "--noheader", "--states=idle", "--format=%D"]
        until(lambda: cluster.run(*idle) == "2\n", (folder / "log").read_text)
        yield cluster
