"""Sorts sentences by length into a few shapes, since each shape is compiled."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from t2t_jax.decoding.padding import Padded, round_up, width_for
from t2t_jax.parallel.sharding import filled_rows, put_rows

Ids = Sequence[int]
Found = list[tuple[Ids, float]]  # a source's translations, with their scores


class Group(NamedTuple):
    """Some sentences, by their places in the input, and the shape of their batch."""

    indices: list[int]
    rows: int
    width: int

    def pad(self, sentences: Sequence[Sequence[int]], mesh: Mesh) -> Padded:
        rows = filled_rows(self.rows, mesh)
        tokens, lengths = np.zeros((rows, self.width), np.int32), np.zeros(rows, np.int32)
        for row, index in enumerate(self.indices):
            lengths[row] = len(sentences[index])
            tokens[row, : lengths[row]] = sentences[index]
        return put_rows(Padded(tokens, lengths), mesh, rows)  # type: ignore[arg-type]


def group_by_length(lengths: Sequence[int], most_rows: Callable[[int], int]) -> Iterator[Group]:
    """Yields batches of at most `most_rows(width)`. A sentence's own length decides its width."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    for width, same_width in itertools.groupby(order, lambda i: width_for(lengths[i])):
        indices = list(same_width)
        rows = min(round_up(len(indices), 1, 8), max(1, most_rows(width)))
        for start in range(0, len(indices), rows):
            yield Group(indices[start : start + rows], rows, width)
