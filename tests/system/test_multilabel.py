import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t_jax.data.corpora.numbers import english

EXAMPLE = Path(__file__).parents[2] / "examples" / "multilabel"
micro_f1 = runpy.run_path(EXAMPLE / "labels.py")["micro_f1"]
LABELS = st.lists(st.sampled_from("abcd"))


def example(name, *arguments):
    command = [sys.executable, EXAMPLE / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@given(st.lists(st.tuples(LABELS, LABELS), max_size=5))
def test_micro_f1_is_the_harmonic_mean_of_precision_and_recall(pairs):
    sides = list(zip(*pairs, (["a"], ["a"]), strict=True))
    predicted, true = (np.array([[x in row for x in "abcd"] for row in side]) for side in sides)
    precision, recall = true[predicted].mean(), predicted[true].mean()
    found = micro_f1(None, *(list(map(" ".join, side)) for side in sides))
    assert found == pytest.approx(200 / (1 / precision + 1 / recall))


def test_stories_become_lines_with_their_commonest_topic_first(tmp_path):
    stories = {"training/1": "grain", "training/2": "corn grain", "test/3": "corn grain"}
    for name in stories:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"&lt;ACME>\n  sells\t{name[-1]}\n")
    (tmp_path / "cats.txt").write_text("".join(f"{k} {v}\n" for k, v in stories.items()))
    example("reuters.py", tmp_path, tmp_path / "corpus")
    assert {path.stem: path.read_text() for path in (tmp_path / "corpus").iterdir()} == {
        "valid": "<acme> sells 1\tgrain\n",
        "train": "<acme> sells 2\tgrain corn\n",
        "test": "<acme> sells 3\tgrain corn\n",
    }
    assert "cats.txt: No such file" in example("reuters.py", tmp_path / "test", tmp_path).stderr


def test_the_sigmoids_learn_labels_that_the_words_give_away(tmp_path, random_model):
    def line(n):
        return f"{english(n)}\t{'large' if n > 99 else 'small'}{' nine' * (n % 10 == 9)}\n"

    for split, start in (("train", 20), ("valid", 21), ("test", 22)):
        (tmp_path / f"{split}.tsv").write_text("".join(map(line, range(start, 200, 3))))
    result = example("sigmoids.py", random_model, tmp_path, "--steps=150")
    assert float(result.stdout.split("test: micro_f1 ")[1].split()[0]) > 95
