"""Writes TensorBoard's event files, if tensorboardX is installed.

The writer of tensorboardX is not used: it blocks on a bucket, and hangs once a write has failed.
"""

import contextlib
import importlib.util
import logging
import os
import socket
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from etils import epath

from t2t_jax.training.log_file import open_log

log = logging.getLogger(__name__)

WriteScalars = Callable[[int, Mapping[str, float]], None]


@contextlib.contextmanager
def event_writer(
    folder: epath.Path, suffix: str = "", purge_step: int | None = None
) -> Iterator[WriteScalars]:
    """Opens an event file, and yields a function that writes one step's scalars to it.

    TensorBoard hides the events of earlier files from `purge_step` on.
    """
    if not importlib.util.find_spec("tensorboardX"):
        log.warning("tensorboardX is not installed, so TensorBoard will show no curves.")
        yield lambda step, scalars: None
        return
    if "CRC32C_SW_MODE" not in os.environ:  # the import sets it, in the user's environment
        importlib.import_module("tensorboardX")
        os.environ.pop("CRC32C_SW_MODE", None)

    def write(step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        file.append(_record(step=step, summary={"value": values}))

    start = _record(file_version="brain.Event:2")
    if purge_step is not None:
        start += _record(step=purge_step, session_log={"status": "START"})
    name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}{suffix}"
    with open_log(folder / name, start) as file:
        yield write


def _record(**fields: Any) -> bytes:
    """Frames an event as a TFRecord: its length and its content, each with a checksum."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    event = Event(wall_time=time.time(), **fields).SerializeToString()
    parts = struct.pack("<Q", len(event)), event
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
