"""The process's streams and signals. Logs go to standard error, and results to standard output."""

import logging
import os
import signal
import sys

from tqdm import tqdm


class Terminated(KeyboardInterrupt):
    """SIGTERM came while there was nothing to save."""


def end_on_sigterm() -> None:
    def end(*_: object) -> None:
        raise Terminated

    signal.signal(signal.SIGTERM, end)


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)


def set_up_streams() -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    ours = logging.getLogger("t2t_jax")
    ours.handlers, ours.propagate = [_AboveTheBar()], False
    ours.setLevel(logging.INFO)
    for name in ("absl", "asyncio"):  # Orbax and its tasks log what it then raises
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _hide_late_callbacks


def keep_stdout_for_results() -> None:
    """Sends what native code prints to standard error: Gloo announces every connection."""
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)


def _hide_late_callbacks(event: "sys.UnraisableHookArgs") -> None:
    """When a save fails, each write that was under way reports to an event loop that is gone."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)
