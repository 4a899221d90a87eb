import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "steps", "least"),
    [("classifier", 600, 0.7), ("language_model", 300, 0.8), ("own_loop", 400, 0.6)],
)
def test_an_example_learns(name, steps, least):
    # The bounds lie between guessing and the result, which moves with a processor's rounding.
    assert runpy.run_path(EXAMPLES / f"{name}.py")["main"](steps) > least
