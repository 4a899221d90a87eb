"""Keeps the finished chunks of a long translation job, so that it can go on after a stop."""

import hashlib
import logging
import os
import re
import zlib
from collections.abc import Iterator

from etils import epath

from t2t_jax.files import is_remote, is_stream, write_whole

log = logging.getLogger(__name__)

_CHUNK = re.compile(r"(?P<job>\w+)-(?P<start>\d+)-(?P<end>\d+)-(?P<crc>\d+)\.txt")


class Progress:
    """The folder OUTPUT.parts, with a file for each chunk, named by job, lines and checksum."""

    def __init__(self, output: str, job: str) -> None:
        self.folder, self._job = epath.Path(f"{output}.parts").expanduser(), job
        self.lines = 0
        self._saved: list[epath.Path] = []
        chunks = self._chunks()
        by_start = {int(name["start"]): name for name in chunks if name["job"] == job}
        while name := by_start.pop(self.lines, None):
            if zlib.crc32((self.folder / name[0]).read_bytes()) != int(name["crc"]):
                (self.folder / name[0]).unlink()
                break
            self._saved.append(self.folder / name[0])
            self.lines = int(name["end"])
        if self.lines:
            log.info("Going on after line %s, from %s.", f"{self.lines:,}", self.folder)
        elif any(name["job"] != job for name in chunks):
            log.warning(
                "%s is of another input, model or settings, so this starts at line 1.", self.folder
            )

    @classmethod
    def of(cls, output: str, *job: object) -> "Progress | None":
        """Returns the progress of the job that these values define, or None for a pipe."""
        if is_stream(epath.Path(output).expanduser()):
            return None
        return cls(output, hashlib.sha256(repr(job).encode()).hexdigest()[:16])

    def saved(self) -> Iterator[bytes]:
        """Yields the output that earlier commands have finished."""
        return (path.read_bytes() for path in self._saved)

    def add(self, lines: int, output: bytes) -> None:
        start, self.lines = self.lines, self.lines + lines
        if not is_remote(self.folder):
            os.makedirs(self.folder, 0o700, exist_ok=True)  # since the output may be private
        name = f"{self._job}-{start}-{self.lines}-{zlib.crc32(output)}.txt"
        write_whole(self.folder / name, output)

    def remove(self) -> None:
        """Removes the chunks, and the folder unless somebody keeps other files in it."""
        for path in list(self.folder.iterdir()):
            if _CHUNK.search(path.name):  # also one that a kill has left half written
                path.unlink()
        if self.folder.exists() and not any(self.folder.iterdir()):
            self.folder.rmdir()

    def _chunks(self) -> list[re.Match[str]]:
        paths = self.folder.iterdir() if self.folder.exists() else ()
        return [name for path in paths if (name := _CHUNK.fullmatch(path.name))]
