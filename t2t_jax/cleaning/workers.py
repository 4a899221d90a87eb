"""Maps a function over a stream on several cores, holding only a few of its items at a time."""

import collections
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import TypeVar

from t2t_jax.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")


def mapped(
    function: Callable[[Item], Result], items: Iterator[Item], workers: int
) -> Iterator[tuple[Item, Result]]:
    """Yields each item with its result, in order."""
    first = list(itertools.islice(items, 2))
    if workers == 1 or len(first) < 2:
        yield from ((item, function(item)) for item in itertools.chain(first, items))
        return
    try:
        yield from _in_pool(function, itertools.chain(first, items), workers)
    except BrokenExecutor as error:
        raise UserError(
            "A worker was killed, perhaps for want of memory. Run again with fewer --workers."
        ) from error


def _in_pool(
    function: Callable[[Item], Result], items: Iterator[Item], workers: int
) -> Iterator[tuple[Item, Result]]:
    pending = collections.deque[tuple[Item, Future[Result]]]()
    # A fork could inherit a lock that another thread holds.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent) as pool:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) > 2 * workers:
                item, result = pending.popleft()
                yield item, result.result()
        yield from ((item, result.result()) for item, result in pending)


def _follow_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends this worker if the parent is killed."""

    def end_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
