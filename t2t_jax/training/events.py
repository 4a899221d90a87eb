"""TensorBoard's event files, which a host without tensorboardX does without."""

import contextlib
import importlib.util
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from etils import epath

log = logging.getLogger(__name__)

WriteScalars = Callable[[int, Mapping[str, float]], None]


@contextlib.contextmanager
def event_writer(folder: epath.Path, **options: Any) -> Iterator[WriteScalars]:
    """Gives a function that writes a step's figures. The options are `SummaryWriter`'s."""
    if not importlib.util.find_spec("tensorboardX"):
        log.warning("tensorboardX is not installed, so TensorBoard will show no curves.")
        yield lambda step, scalars: None
        return

    from tensorboardX import SummaryWriter

    def write(step: int, scalars: Mapping[str, float]) -> None:
        for name, value in scalars.items():
            events.add_scalar(name, value, step)
        events.flush()

    with SummaryWriter(str(folder), **options) as events:
        yield write
