import subprocess
import sys

import pytest

# Python discards what a finalizer raises, and JAX runs such code in every garbage collection.
SIGNAL_IN_A_FINALIZER = """
import signal, sys, time
from t2t_jax.cli import console

class Garbage:
    def __del__(self):
        signal.raise_signal(getattr(signal, sys.argv[1]))

signal.signal(signal.SIGINT, signal.default_int_handler)
console.set_up_streams()
console.end_on_sigterm()
try:
    Garbage()
    time.sleep(60)
except KeyboardInterrupt as stop:
    print(type(stop).__name__)
"""


@pytest.mark.parametrize(
    ("name", "raised"), [("SIGTERM", "Terminated"), ("SIGINT", "KeyboardInterrupt")]
)
def test_a_signal_during_garbage_collection_still_stops_the_command(name, raised):
    command = [sys.executable, "-c", SIGNAL_IN_A_FINALIZER, name]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == (f"{raised}\n", "")
