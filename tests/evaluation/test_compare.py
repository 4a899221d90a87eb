import json
import shutil
from xml.etree import ElementTree

import pytest

from t2t_jax.cli import main
from tests.support.runs import refusal

RUNNING = "_$x$ | <b>"


@pytest.fixture
def runs(copied):
    """A finished run, and one at step 12 with another seed and the config of an earlier release."""
    other = shutil.copytree(copied.workdir, copied.folder / RUNNING)
    (other / "results.json").unlink()
    lines = (other / "metrics.jsonl").read_text().splitlines()
    (other / "metrics.jsonl").write_text("\n".join(lines[:6]) + '\n{"step": 1')
    config = json.loads((other / "config.json").read_text()) | {"seed": 7}
    del config["train"]["extra_loss"]
    (other / "config.json").write_text(json.dumps(config))
    (copied.folder / "empty").mkdir()
    return copied


def test_the_table_has_running_runs_and_only_the_settings_that_differ(runs, capsys):
    main(["compare", str(runs.folder)])
    titles, _, *rows = (
        [cell.strip() for cell in line[2:-2].split(" | ")]
        for line in capsys.readouterr().out.splitlines()
    )
    running, finished = (dict(zip(titles, row, strict=True)) for row in rows)
    assert titles[-2:] == ["Minutes", "seed"]
    assert (finished["Run"], finished["Steps"], finished["seed"]) == ("run", "20", "0")
    assert (running["Run"], running["Steps"], running["seed"]) == (r"_$x$ \| <b>", "12 so far", "7")
    perplexities = [f"{x['valid_perplexity']:.2f}" for x in runs.metrics() if "valid_bleu" in x]
    assert [run["Valid perplexity"] for run in (running, finished)] == perplexities
    assert "holds no run" in refusal("compare", runs.folder / "empty")


def test_json_and_the_plot(runs, capsys):
    main(["compare", str(runs.folder), "--json", f"--plot={runs.folder}/curves.svg"])
    running, finished = json.loads(capsys.readouterr().out)
    assert (running["finished"], running["test_bleu"], running["settings"]) == (
        False,
        None,
        {"seed": 7},
    )
    assert (finished["finished"], finished["steps"]) == (True, 20)
    texts = set(ElementTree.parse(runs.folder / "curves.svg").getroot().itertext())
    assert texts >= {RUNNING, "run", "loss", "valid_bleu", "valid_perplexity"}
