"""A log that grows, on a disk or in a bucket. Failing to write it never ends a run."""

import contextlib
import logging
import threading
import time
from typing import Self

from etils import epath

from t2t_jax.files import is_remote, write_whole
from t2t_jax.storage.failures import brief

log = logging.getLogger(__name__)

SECONDS_BETWEEN_UPLOADS = 1.0  # Cloud Storage allows an object one write a second
_SECONDS_TO_FINISH = 60.0


def open_log(path: epath.Path, content: bytes = b"") -> "LogFile":
    """Replaces what the path holds by `content`, to which more can then be appended."""
    return (UploadedLog if is_remote(path) else LogFile)(path, content)


class LogFile(contextlib.AbstractContextManager["LogFile"]):
    """It remembers all its content, so that the first write after a failure makes up for it."""

    def __init__(self, path: epath.Path, content: bytes) -> None:
        self.path, self._content = path, bytearray(content)
        self._written: int | None = None  # how many bytes the file holds, if that is known
        self._warned = False

    def __enter__(self) -> Self:
        self._catch_up()
        return self

    def append(self, more: bytes) -> None:
        self._content += more
        self._catch_up()

    def __exit__(self, *exception: object) -> None:
        self._catch_up()

    def _catch_up(self) -> None:
        if (size := len(self._content)) == self._written:
            return
        try:
            self._write(self._written, size)
        except Exception as error:  # a bucket's client raises many kinds
            if not self._warned:
                log.warning("Could not write %s (%s). The run goes on.", self.path, brief(error))
            self._written, self._warned = None, True
        else:
            self._written, self._warned = size, False

    def _write(self, start: int | None, end: int) -> None:
        if start is None:
            write_whole(self.path, bytes(self._content[:end]))
        else:
            with self.path.open("ab") as file:
                file.write(self._content[start:end])


class UploadedLog(LogFile):
    """A bucket is slow and cannot append, so a thread uploads the whole log when it has grown."""

    def __enter__(self) -> Self:
        self._closing = False
        self._uploader = threading.Thread(target=self._keep_up, daemon=True)
        self._uploader.start()
        return self

    def append(self, more: bytes) -> None:
        self._content += more

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        self._uploader.join(_SECONDS_TO_FINISH)
        if self._written != len(self._content):
            log.warning("%s lacks its last lines.", self.path)

    def _keep_up(self) -> None:
        while not self._closing:
            self._catch_up()
            time.sleep(SECONDS_BETWEEN_UPLOADS)
        self._catch_up()

    def _write(self, start: int | None, end: int) -> None:
        super()._write(None, end)
