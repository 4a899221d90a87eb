import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.pods
@pytest.mark.parametrize(
    ("name", "steps", "least"),
    [("classifier", 600, 0.7), ("language_model", 300, 0.8), ("own_loop", 400, 0.6)],
)
def test_an_example_learns(name, steps, least):
    # The bounds lie between guessing and the result, which moves with a processor's rounding.
    assert runpy.run_path(f"{EXAMPLES}/{name}.py")["main"](steps) > least


def test_a_trained_encoder_learns_inside_a_classifier():
    model = Path(__file__).parents[1] / "stored" / "version-1" / "run"
    assert runpy.run_path(EXAMPLES / "pretrained_classifier.py")["main"](model, 100) > 0.7


@pytest.mark.pods
def test_own_parts_train_and_load_again(tmp_path):
    script = EXAMPLES / "own_parts.py"
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True)
    assert float(re.search(r"Exactly right: ([\d.]+)%", output)[1]) > 80
    assert output.endswith("einundzwanzig\n")
