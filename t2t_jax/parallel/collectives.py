"""Reads from a compiled program what its devices exchange."""

from t2t_jax.parallel.hlo import Program

KINDS = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")


def collectives(program: str, *, in_open_loops: bool = False) -> dict[str, dict[str, int]]:
    """Counts how often each kind runs, and the bytes of the whole arrays that it exchanges.

    A loop counts once for each trip. One whose length the text does not give counts once, and
    `in_open_loops` asks for only what stands in such loops.
    """
    found: dict[str, dict[str, int]] = {}
    for instruction, computation, trips, in_open_loop in Program(program).walk():
        kind = instruction.kind.removesuffix("-start")
        if kind in KINDS and (in_open_loop or not in_open_loops):
            size = sum(computation[name].bytes for name in instruction.operands)
            if kind == "all-gather":  # the start of an asynchronous one returns its operands too
                size = instruction.bytes - size * (kind != instruction.kind)
            totals = found.setdefault(kind, {"count": 0, "bytes": 0})
            totals["count"] += trips
            totals["bytes"] += trips * size
    return found
