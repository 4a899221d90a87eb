"""Gives each pair of a stream its reason to be rejected, or "" if it is kept."""

import collections
import functools
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import UInt64

from t2t_jax.cleaning.numerals import digit_groups
from t2t_jax.cleaning.rules import Rules, Sentence, letters
from t2t_jax.data.corpora.formats import Pair, in_small_chunks
from t2t_jax.data.preparation.digests import (
    Digests,
    DigestSet,
    among,
    digests,
    pair_digests,
    sentence_digests,
)
from t2t_jax.errors import UserError

_SAMPLE_PAIRS = 2000


class _Judged(NamedTuple):
    reasons: list[str]
    exact: Digests
    near: Digests
    letters: UInt64[np.ndarray, "pairs 2"]


def verdicts(
    pairs: Iterable[Pair], rules: Rules, held_out: Iterable[str], workers: int, name: str = ""
) -> Iterator[tuple[Pair, str]]:
    """Yields the pairs in order. Workers judge each by itself, and this process compares them."""
    chunks = in_small_chunks(pairs)
    first = next(chunks, [])
    rules = rules.fitted_to(first[:: len(first) // _SAMPLE_PAIRS or 1], name)
    forbidden = np.unique(digests(filter(None, map(letters, held_out))))
    exact, near = DigestSet(), DigestSet()
    comparisons = {
        "overlap": lambda x, kept: among(x.letters[kept].ravel(), forbidden).reshape(-1, 2).any(1),
        "duplicate": lambda x, kept: exact.add(x.exact[kept]),
        "near-duplicate": lambda x, kept: near.add(x.near[kept]),
    }
    chunks = itertools.chain([first] if first else [], chunks)
    for chunk, judged in mapped(functools.partial(_judge, rules), chunks, workers):
        reasons = np.array(judged.reasons, object)
        for reason, rejects in comparisons.items():
            if reason not in rules.disabled:
                kept = np.flatnonzero(reasons == "")
                reasons[kept[rejects(judged, kept)]] = reason
        yield from zip(chunk, reasons, strict=True)


def _judge(rules: Rules, chunk: list[Pair]) -> _Judged:
    by_name, reasons, keys, near = rules.by_name().items(), [], [], []
    for pair in chunk:
        source, target = map(Sentence, pair, rules.languages)
        reasons.append(next((name for name, rule in by_name if rule(source, target)), ""))
        keys.append((source.letters or source.text, target.letters or target.text))
        # Only a pair whose numbers are plainly right may stand for others with other numbers.
        digits = [digit_groups(text) for text in pair]
        near.append((keys[-1][0], keys[-1][1] + repr(digits) * (digits[0] != digits[1])))
    exact = pair_digests(sentence_digests(chunk))
    return _Judged(reasons, exact, pair_digests(sentence_digests(near)), sentence_digests(keys))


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
