"""Filters, mixtures, and the search for test sentences in the training data."""

import collections
import json
import logging

import numpy as np
import pytest

from t2t_jax import UserError
from t2t_jax.data import numbers
from t2t_jax.data.rows import TOKEN
from t2t_jax.experiment.config import load_config
from t2t_jax.experiment.preparation import prepare, read_prepared
from t2t_jax.experiment.setup import RunSetup
from t2t_jax.experiment.workdir import Workdir
from tests.runs import write_numbers


def prepared_sources(folder, **data):
    config = load_config("tiny", {f"data.{key}": str(value) for key, value in data.items()})
    workdir = Workdir(folder / "run")
    prepare(RunSetup(config), workdir)
    spec, layout = read_prepared(RunSetup(config), workdir)
    rows = np.fromfile(workdir.prepared / "rows-00000.bin", TOKEN).reshape(layout.block_rows, -1)
    tokens = rows[:, : layout.source_length].ravel()
    sentences = np.split(tokens, np.flatnonzero(tokens == layout.source_eos_id) + 1)[:-1]
    return collections.Counter(spec.vocabulary.source.decode(s.tolist()) for s in sentences)


def test_filters_and_overlap_are_reported(tmp_path, caplog):
    (tmp_path / "c.tsv").write_text(f"a\tb\nb\ta\na\tb\na\tc\nd\t{'e ' * 19}\nf\tf f f\n")
    (tmp_path / "t.tsv").write_text("x\ty\nf\tz\nd\tz\nx\tc\n")
    files = {"train": tmp_path / "c.tsv", "test": tmp_path / "t.tsv"}
    with caplog.at_level(logging.INFO):
        kept = prepared_sources(tmp_path, **files, deduplicate=True, max_length_ratio=2)
    assert kept == {"a": 2, "b": 1, "f": 1}
    assert "1 of unlike lengths and 1 repeated" in caplog.text
    assert "share a sentence with the training data: numbers 2, 4" in caplog.text
    assert prepared_sources(tmp_path, **files) == {"a": 3, "b": 1, "d": 1, "f": 1}


@pytest.mark.parametrize(("weights", "real_pairs"), [(None, 10), ((1, 1), 100), ((0.25, 1), 25)])
def test_corpora_are_mixed_in_the_ratio_of_their_weights(tmp_path, weights, real_pairs):
    paths = [str(tmp_path / name) for name in ("real.tsv", "synthetic.tsv")]
    write_numbers(tmp_path / "real.tsv", range(10))
    write_numbers(tmp_path / "synthetic.tsv", range(100, 200))
    mixture = list(zip(paths, weights, strict=True)) if weights else paths
    counts = prepared_sources(tmp_path, train=json.dumps(mixture))
    real = [counts[numbers.english(n)] for n in range(10)]
    assert (sum(real), counts.total()) == (real_pairs, real_pairs + 100)
    assert max(real) - min(real) <= 1
    assert len(counts) == 110


@pytest.mark.parametrize("mixture", ['[["a", 0]]', '[["a", 1], "b"]', '[["a"]]', "[3]"])
def test_a_malformed_mixture_is_refused(mixture):
    with pytest.raises(UserError, match=r"data\.train must list"):
        load_config("tiny", {"data.train": mixture})
