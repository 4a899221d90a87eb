"""Logs and progress go to standard error, and results to standard output."""

import logging
import sys

from tqdm import tqdm


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)


def log_to_stderr() -> None:
    ours = logging.getLogger("t2t_jax")
    ours.handlers, ours.propagate = [_AboveTheBar()], False
    ours.setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it then raises
