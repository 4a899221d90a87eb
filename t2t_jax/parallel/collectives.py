"""Reads from a compiled program what its devices exchange."""

import math
import re

_COLLECTIVE = re.compile(
    r"= (?P<result>.*?) "
    r"(?P<kind>all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?P<start>-start)?\("
)
_ARRAY = re.compile(r"\b[a-z]+(?P<bits>\d*)\w*\[(?P<shape>[\d,]*)\]")


def collectives(program: str) -> dict[str, dict[str, int]]:
    """For each kind in the program's text, how many there are and the bytes of their results."""
    found: dict[str, dict[str, int]] = {}
    for match in _COLLECTIVE.finditer(program):
        sizes = [
            int(bits or 8) // 8 * math.prod(map(int, filter(None, shape.split(","))))
            for bits, shape in _ARRAY.findall(match["result"])
        ]
        totals = found.setdefault(match["kind"], {"count": 0, "bytes": 0})
        totals["count"] += 1
        # The start of an asynchronous one also returns its operand.
        totals["bytes"] += max(sizes) if match["start"] else sum(sizes)
    return found
