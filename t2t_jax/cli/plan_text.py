"""Formats the result of `t2t-jax plan` as text."""

import itertools
import re
from typing import Any


def plan_text(plan: dict[str, Any]) -> str:
    mesh = ", ".join(f"{axis} {size}" for axis, size in plan["mesh"].items())
    empty = f", and {plan['empty_rows']} empty ones" if plan.get("empty_rows") else ""
    count = plan["trained_parameters"]
    trained = f", and {count:,} are trained" if count != plan["parameters"] else ""
    lines = [
        *_weights(plan["weights"]),
        "",
        f"Devices            {plan['devices']} ({mesh})",
        f"Parameters         {plan['parameters']:,}{trained}",
        f"Batch              {plan['rows']} rows of {plan['row_length']} tokens a side{empty}",
        f"FLOPs per step     {plan['flops_per_step']:.3g}",
    ]
    if "target" not in plan:
        memory = f"{_size(plan['memory_per_device'])} without activations, which --target adds"
        return "\n".join([*lines, f"Memory per device  {memory}"])
    lines += [f"Attention          {plan['attention']}, in {plan['dtype']}", ""]
    lines += [f"The training step fits on {plan['target']}.", *_compiled(plan)]
    if "search" in plan:
        search = f"Beam search of {plan['search']['sentences']:,} sentences at a time"
        lines += ["", f"{search} fits on {plan['target']}.", *_compiled(plan["search"])]
    return "\n".join(lines)


def _weights(weights: dict[str, Any]) -> list[str]:
    """Returns one line per weight. The identical layers of a stack are listed only once."""
    lines = []
    for name, weight in {re.sub(r"\.\d+\.", ".*.", n): w for n, w in weights.items()}.items():
        axes = itertools.zip_longest(weight["shape"], weight["sharding"])
        shape = " x ".join(f"{size} over {axis}" if axis else str(size) for size, axis in axes)
        lines.append(f"{name:54} {shape}")
    return lines


def _compiled(figures: dict[str, Any]) -> list[str]:
    scratch, looped = _size(figures["scratch_per_device"]), figures["collectives_in_open_loops"]
    return [
        f"Memory per device  {_size(figures['memory_per_device'])}, of which {scratch} is scratch",
        f"Collectives        {_collectives(figures['collectives']) or 'none'}",
        *([f"Of those, in loops {_collectives(looped)}, again on every trip"] if looped else []),
    ]


def _collectives(kinds: dict[str, Any]) -> str:
    return "; ".join(f"{x['count']} {kind} ({_size(x['bytes'])})" for kind, x in kinds.items())


def _size(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
