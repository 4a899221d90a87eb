"""An append-only log, on a disk or in a bucket. A failure to write it never ends a run."""

import contextlib
import logging
import threading
import time
from typing import Self

from etils import epath

from t2t_jax.files import is_remote, write_whole
from t2t_jax.storage.failures import short_cause

log = logging.getLogger(__name__)

SECONDS_BETWEEN_UPLOADS = 1.0  # Cloud Storage allows an object one write a second
_SECONDS_TO_FINISH = 60.0


def open_log(path: epath.Path, content: bytes = b"") -> "LogFile":
    """Returns a log that replaces the file with `content`, and can then be appended to."""
    return (UploadedLog if is_remote(path) else LogFile)(path, content)


class LogFile(contextlib.AbstractContextManager["LogFile"]):
    """A log on disk. It keeps its content in memory, to rewrite the file after a failed write."""

    def __init__(self, path: epath.Path, content: bytes) -> None:
        self.path, self._content = path, bytearray(content)
        self._written: int | None = None  # how many bytes the file holds, if that is known
        self._warned = False

    def __enter__(self) -> Self:
        self._flush()
        return self

    def append(self, more: bytes) -> None:
        self._content += more
        self._flush()

    def __exit__(self, *exception: object) -> None:
        self._flush()

    def _flush(self) -> None:
        if (size := len(self._content)) == self._written:
            return
        try:
            self._write(self._written, size)
        except Exception as error:  # a bucket's client raises many kinds
            if not self._warned:
                log.warning(
                    "Could not write %s (%s). The run goes on.", self.path, short_cause(error)
                )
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
    """A log in a bucket, which is slow and cannot append, so a thread uploads it whole."""

    def __enter__(self) -> Self:
        self._closing = False
        self._uploader = threading.Thread(target=self._upload_until_closed, daemon=True)
        self._uploader.start()
        return self

    def append(self, more: bytes) -> None:
        self._content += more

    def __exit__(self, *exception: object) -> None:
        self._closing = True
        self._uploader.join(_SECONDS_TO_FINISH)
        if self._written != len(self._content):
            log.warning("%s lacks its last lines.", self.path)

    def _upload_until_closed(self) -> None:
        while not self._closing:
            self._flush()
            time.sleep(SECONDS_BETWEEN_UPLOADS)
        self._flush()

    def _write(self, start: int | None, end: int) -> None:
        super()._write(None, end)
