"""Hands out the pages of the cache."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from t2t_jax.inference.paged.attention import PAGE, Pages, empty_pool
from t2t_jax.layers.attention import head_sizes
from t2t_jax.model import TransformerConfig

NOWHERE = 2**30  # a slot or a row past the end of any array


class Pool:
    """Holds every decoder layer's keys and values in pages, and doubles when it runs out."""

    def __init__(self, config: TransformerConfig, pages: int, device: Any) -> None:
        sizes = head_sizes(config.d_model, config.num_heads, config.d_k, config.d_v)
        layers = [
            empty_pool(pages, config.num_heads, *sizes, config.compute_dtype)
            for _ in range(config.num_decoder_layers)
        ]
        self.layers: Any = jax.device_put(layers, device)
        self.size, self.free = pages, list(range(pages))

    def place(self, pages: list[int], slot: int) -> int:
        """Returns where a sentence's slot lies in the pool. Its `pages` grow as needed."""
        if slot == len(pages) * PAGE:
            if not self.free:
                self.layers = jax.tree.map(lambda x: jnp.concatenate([x, x]), self.layers)
                self.size, self.free = 2 * self.size, list(range(self.size, 2 * self.size))
            pages.append(self.free.pop())
        return pages[slot // PAGE] * PAGE + slot % PAGE

    def table(self, readers: Iterable[tuple[list[int], range, Sequence[int]]], beams: int) -> Pages:
        """Builds the table of pages to read.

        Each reader is a sentence's pages, its rows, and the slots that each row sees, as the bits
        of an integer. A single integer stands for all of its rows.
        """
        numbers = np.zeros(self.size, np.int32)
        rows = np.full((self.size, beams), NOWHERE, np.int32)
        bits, count = np.zeros((self.size, beams, PAGE // 8), np.uint8), 0
        for pages, local_rows, seen in readers:
            span, count = slice(count, count + len(pages)), count + len(pages)
            numbers[span], rows[span, : len(local_rows)] = pages, local_rows
            packed = b"".join(flags.to_bytes(len(pages) * PAGE // 8, "little") for flags in seen)
            by_row = np.frombuffer(packed, np.uint8).reshape(len(seen), len(pages), -1)
            bits[span, : len(local_rows)] = by_row.swapaxes(0, 1)
        visible = np.unpackbits(bits, -1, bitorder="little").view(bool)
        return Pages(count, numbers, rows, visible)  # type: ignore[arg-type]
