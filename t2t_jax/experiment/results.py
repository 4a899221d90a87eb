"""The figures of a finished run, and the table of several."""

from typing import Any

from etils import epath

from t2t_jax.data.printable import printable
from t2t_jax.errors import require
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.files import read_json
from t2t_jax.model import TransformerConfig
from t2t_jax.model.weights import count_parameters
from t2t_jax.storage.checkpoints import saved_steps
from t2t_jax.storage.model_folder import RESULTS_FILE

_COLUMNS = {
    "run": ("Run", "{}"),
    "variant": ("Variant", "{}"),
    "parameters": ("Parameters", "{:,}"),
    "steps": ("Steps", "{:,}"),
    "valid_perplexity": ("Valid perplexity", "{:.2f}"),
    "valid_bleu": ("Valid BLEU (greedy)", "{:.1f}"),
    "test_bleu": ("Test BLEU", "{:.1f}"),
    "minutes": ("Minutes", "{:.1f}"),
}


def run_results(
    workdir: Workdir,
    config: Config,
    model: TransformerConfig,
    last: dict[str, Any],
    test: dict[str, Any],
) -> dict[str, Any]:
    """Returns the content of results.json, from the last logged line and the test's scores."""
    own = config.train.metric.split(":")[1:]
    return {
        "variant": config.variant,
        "parameters": count_parameters(model),
        "steps": saved_steps(workdir.checkpoints)[-1],
        **_with_each_set(last, [f"valid_{x}" for x in ("perplexity", "bleu", *own)]),
        **{
            f"test_{k}": x
            for k, x in _with_each_set(test, ["bleu", "bleu_signature", *own]).items()
        },
        "minutes": last.get("seconds", 0) / 60,
    }


def _with_each_set(scores: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Returns these scores, or None for a missing one, and then each set's own: KEY/NAME."""
    own = {key: score for key, score in scores.items() if key.partition("/")[0] in keys}
    return dict.fromkeys(keys) | own


def finished_runs(folder: epath.Path) -> list[dict[str, Any]]:
    # Not by glob, which would take brackets in the folder's own name for a pattern.
    children = sorted(folder.iterdir()) if folder.is_dir() else []
    visible = (child for child in children if not child.name.startswith("."))
    paths = [path for child in visible if (path := child / RESULTS_FILE).exists()]
    require(paths, f"{folder} holds no finished run. Name the folder that the work folders are in.")
    return [{"run": path.parent.name} | read_json(path) for path in paths]


def table(runs: list[dict[str, Any]]) -> str:
    """Formats the runs as a Markdown table, which also reads well in a terminal."""
    columns = {}
    for column, (title, form) in _COLUMNS.items():
        columns[column] = title, form
        for key in (key for run in runs for key in run if key.startswith(f"{column}/")):
            if column.endswith("bleu"):
                columns[key] = f"{title} {key.partition('/')[2]}", form
    cells = [[title for title, _ in columns.values()]] + [
        [
            "" if run.get(key) is None else form.format(run[key])
            for key, (_, form) in columns.items()
        ]
        for run in runs
    ]
    rows = [[printable(cell).replace("|", r"\|") for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
