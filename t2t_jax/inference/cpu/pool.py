"""Hands out the pages of the cache."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from t2t_jax.inference.cpu.attention import PAGE, Pages, empty_pool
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

    def table(
        self, readers: Sequence[tuple[list[int], slice]], seen: Sequence[int], beams: int
    ) -> Pages:
        """Builds the table of pages to read.

        Args:
            readers: Each sentence's pages, and its rows.
            seen: The slots that each row sees, as the bits of an integer.
            beams: The most rows that a sentence can have.
        """
        entries = [
            (number, nth, own.start, own.stop)
            for pages, own in readers
            for nth, number in enumerate(pages)
        ]
        columns = np.zeros((self.size, 4), np.int32)
        columns[: len(entries)] = entries
        numbers, nths, starts, stops = columns.T[:, :, None]
        rows = starts + np.arange(beams, dtype=np.int32)
        alive, most_pages = rows < stops, int(nths.max()) + 1
        packed = b"".join([flags.to_bytes(most_pages * PAGE // 8, "little") for flags in seen])
        by_row = np.frombuffer(packed, np.uint8).reshape(len(seen), most_pages, -1)
        visible = np.unpackbits(by_row[rows * alive, nths], -1, bitorder="little").view(bool)
        return Pages(len(entries), numbers[:, 0], np.where(alive, rows, NOWHERE), visible)  # type: ignore[arg-type]
