"""Counts the collective operations in a compiled program."""

from t2t_jax.parallel.hlo import Program

KINDS = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")


def collectives(program: str, *, in_open_loops: bool = False) -> dict[str, dict[str, int]]:
    """Returns how often each kind of collective runs, and the bytes of its unsharded arrays.

    A loop's body counts once per iteration, or just once if the HLO gives no trip count.
    `in_open_loops` counts only the collectives inside loops without a trip count.
    """
    found: dict[str, dict[str, int]] = {}
    for instruction, computation, trips, in_open_loop in Program(program).walk():
        kind = instruction.kind.removesuffix("-start")
        if kind in KINDS and (in_open_loop or not in_open_loops):
            size = sum(computation[name].bytes for name in instruction.operands)
            if kind == "all-gather":  # an all-gather-start also returns its operands
                size = instruction.bytes - size * (kind != instruction.kind)
            totals = found.setdefault(kind, {"count": 0, "bytes": 0})
            totals["count"] += trips
            totals["bytes"] += trips * size
    return found
