"""What an error from Orbax, TensorStore or a bucket's client says about its cause."""

import errno
import os
import re
from collections.abc import Iterator

_NO_ROOM = "|".join(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
_NO_ACCESS = "|".join(
    [*map(os.strerror, (errno.EACCES, errno.EPERM, errno.EROFS)), "PERMISSION_DENIED", "Forbidden"]
)
# TensorStore and XLA raise one type for everything, with the status in the message.
_OUTSIDE_THE_FILES = (
    r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|CANCELLED|RESOURCE_EXHAUSTED|PERMISSION_DENIED"
    r"|UNAUTHENTICATED): |os_error_code='(?!2')"
)
_SIGNS_OF_DAMAGE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def may_pass(error: BaseException) -> bool:
    """Whether a read failed for a reason that says nothing about what the files hold."""
    return any(
        (isinstance(cause, OSError | MemoryError) and not isinstance(cause, _SIGNS_OF_DAMAGE))
        or re.search(_OUTSIDE_THE_FILES, str(cause))
        for cause in causes(error)
    )


def mend_for_saving(error: BaseException) -> str:
    """What to do before saving again."""
    text = " ".join(map(str, causes(error)))
    if re.search(_NO_ROOM, text):
        return "Make room there"
    if re.search(_NO_ACCESS, text):
        return "Get permission to write there"
    return "Mend that cause, or wait until it has passed"


def brief(error: BaseException) -> str:
    """The cause, in a part of one line."""
    cause = error.__cause__ or error
    text = str(cause).partition("\n")[0].partition(" [source locations")[0] or repr(cause)
    return text if len(text) < 200 else f"{text[:60]} ... {text[-130:]}"


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields an error, the one that it was raised from, and so on."""
    while error:
        yield error
        error = error.__cause__
