"""Machines made of Linux namespaces, which reach each other and nothing else.

Each has its own network, name, mounts and processes. Whatever runs on one ends with it.
"""

import contextlib
import ctypes
import itertools
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

PATIENCE_SECONDS = 900
_NEW = ["unshare", "--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc"]


def need(*programs):
    """Skips a test that cannot run here, or fails it where .ci/run has promised the means."""
    if missing := [name for name in ("unshare", "ip", *programs) if not shutil.which(name)]:
        reason = f"{', '.join(missing)} not found; .ci/run names the packages"
    elif subprocess.run([*_NEW, "true"], capture_output=True).returncode:
        reason = "only root can make namespaces"
    else:
        return
    (pytest.fail if os.environ.get("T2T_JAX_REQUIRE_MACHINES") else pytest.skip)(reason)


def until(condition, explain=str, pause=0.5):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(pause)


class Machine(contextlib.AbstractContextManager):
    def __init__(self, name, address):
        self.name, self.address = name, address
        # The first process lives until its input closes, so not even a killed pytest leaves it.
        first = [*_NEW, "bash", "-c", "echo; read"]
        self._holder = subprocess.Popen(first, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.pid, self._started = self._holder.pid, []

    def __exit__(self, *exception):
        self._holder.communicate()
        for process in self._started:
            process.communicate()

    def start(self, *command, **options):
        pid = f"--pid=/proc/{self.pid}/ns/pid_for_children"
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", pid]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self._started.append(subprocess.Popen([*enter, *map(str, command)], **pipes | options))
        return self._started[-1]

    def run(self, *command, **options):
        process = self.start(*command, **options)
        self._started.remove(process)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        return output

    def on_network(self, function, *arguments):
        """Calls a function in this process, such that the sockets it opens are the machine's."""

        def call():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return function(*arguments)

        with ThreadPoolExecutor(1) as thread:  # only that thread moves
            return thread.submit(call).result()


@contextlib.contextmanager
def network(folder, *names):
    """Machines with a cable between every two. Each end is named after where it leads."""
    with contextlib.ExitStack() as stack:
        machines = [
            stack.enter_context(Machine(name, f"192.0.2.{number}"))
            for number, name in enumerate(names, 1)
        ]
        hosts = folder / "hosts"
        known = "".join(f"{machine.address} {machine.name}\n" for machine in machines)
        hosts.write_text(f"127.0.0.1 localhost\n{known}")
        for machine in machines:
            machine.run("hostname", machine.name)
            machine.run("mount", "--bind", hosts, "/etc/hosts")
            machine.run("ip", "link", "set", "lo", "up")
        for one, other in itertools.combinations(machines, 2):
            peer = ["peer", "name", one.name, "netns", f"/proc/{other.pid}/ns/net"]
            add = ["ip", "link", "add", "name", other.name, "type", "veth", *peer]
            one.on_network(subprocess.check_call, add)
        for one, other in itertools.permutations(machines, 2):
            one.run("ip", "address", "add", one.address, "peer", other.address, "dev", other.name)
            one.run("ip", "link", "set", "dev", other.name, "up")
        yield machines


@contextlib.contextmanager
def cut(*pair):
    """Loses every packet between two machines, and tells neither, as a failed switch does."""
    nobody = ["lladdr", "02:00:00:00:00:00", "nud", "permanent"]
    for one, other in itertools.permutations(pair):
        one.run("ip", "neighbour", "replace", other.address, "dev", other.name, *nobody)
    yield
    for one, other in itertools.permutations(pair):
        one.run("ip", "neighbour", "delete", other.address, "dev", other.name)
