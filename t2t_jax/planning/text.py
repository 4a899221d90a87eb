"""Formats the result of `t2t-jax plan` as text."""

import itertools
import re
from typing import Any


def plan_text(plan: dict[str, Any]) -> str:
    return "\n".join([*_cost(plan), "", *_sizes(plan), "", *_weights(plan["weights"])])


def _cost(plan: dict[str, Any]) -> list[str]:
    seconds = plan["step_seconds"]

    def every(steps: int) -> str:
        return f"every {steps:,} steps" + (f" ({_duration(steps * seconds)})" if seconds else "")

    time = [f"Time               not estimated: {plan['basis']}"]
    if seconds:
        whole = _duration(plan["steps"] * seconds)
        time = [
            f"Time               about {whole}, at {_duration(seconds)} a step",
            f"Chip-hours         about {_rounded(plan['chip_hours'])}",
            f"Estimated from     {plan['basis']}",
            "Not included       preparing the corpus, compiling, validating and saving",
        ]
    return [
        f"Steps              {plan['steps']:,}",
        *time,
        f"Checkpoint         {_size(plan['checkpoint_bytes'])}, {every(plan['checkpoint_every'])}",
        f"Validation         {every(plan['eval_every'])}",
    ]


def _sizes(plan: dict[str, Any]) -> list[str]:
    mesh = ", ".join(f"{axis} {size}" for axis, size in plan["mesh"].items())
    empty = f", and {plan['empty_rows']} empty ones" if plan.get("empty_rows") else ""
    count = plan["trained_parameters"]
    trained = f", and {count:,} are trained" if count != plan["parameters"] else ""
    lines = [
        f"Devices            {plan['devices']} ({mesh})",
        f"Parameters         {plan['parameters']:,}{trained}",
        f"Batch              {plan['rows']} rows of {plan['row_length']} tokens a side{empty}",
        f"FLOPs per step     {plan['flops_per_step']:.3g}",
    ]
    if "target" not in plan:
        memory = f"{_size(plan['memory_per_device'])} without activations, which --target adds"
        return [*lines, f"Memory per device  {memory}"]
    lines += [f"Attention          {plan['attention']}, in {plan['dtype']}"]
    if plan["compiled_attention"] != plan["attention"]:
        lines += [
            "                   This JAX compiles cuDNN only beside a GPU. These figures are for",
            "                   xla attention, which needs more time and memory.",
        ]
    lines += ["", f"The training step fits on {plan['target']}.", *_compiled(plan)]
    if "search" in plan:
        search = f"Beam search of {plan['search']['sentences']:,} sentences at a time"
        lines += ["", f"{search} fits on {plan['target']}.", *_compiled(plan["search"])]
    return lines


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


def _duration(seconds: float) -> str:
    """Gives a time to two digits, in the unit that suits it.

    >>> [_duration(x) for x in (0.00693, 100, 700, 500_000)]
    ['6.9 ms', '100 s', '12 minutes', '140 hours']
    """
    units = {"hours": 3600, "minutes": 60, "s": 1}
    unit = next((name for name, size in units.items() if seconds >= 2 * size), "ms")
    return f"{_rounded(seconds / units.get(unit, 1e-3))} {unit}"


def _rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.10g}"


def _size(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
