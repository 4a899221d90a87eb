"""Trains the base model on Europarl by the paper's recipe and by the fast one, for equal times."""

import dataclasses
import json
import math
import shutil

from benchmarks.stages import corpora
from benchmarks.stages.command import bare_step, train_command
from benchmarks.stages.figures import Figures
from benchmarks.stages.processes import apart
from benchmarks.stages.workload import Workload
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.files import read_json

SECONDS, POINTS = 300, 5

# What `wmt14_ende_fast` changes, whose file would need ml_collections. A test keeps them alike.
FAST_MODEL = {
    "pre_norm": True,
    "activation": "swish",
    "gated_activation": True,
    "positions": "rotary",
}
FAST_TRAIN = {
    "optimizer": "muon",
    "learning_rate": 0.006,
    "weight_decay": 0.1,
    "schedule": "linear",
}


def run(work: Workload, figures: Figures) -> None:
    earlier = None
    for name in ("paper", "fast"):
        workdir = Workdir(work.scratch / f"recipe-{name}")
        if earlier:  # which spares preparing the same rows again
            shutil.copytree(earlier.prepared, workdir.prepared)
            workdir.write_config(config(work, name))
        with figures.attempt(name):
            with apart() as process:
                seconds, _ = process.submit(bare_step, work, config(work, name), workdir).result()
            earlier = workdir
            steps = POINTS * work.size(math.ceil(SECONDS / seconds / POINTS), 20)
            train_command(work, config(work, name, steps), workdir)
            report(figures, name, workdir, seconds)


def config(work: Workload, recipe: str, steps: int = 1000) -> Config:
    """Both recipes have the paper's batch, which suits a corpus of this size and a single chip."""
    base = work.config()
    valid, test = (str(work.data / x) for x in (corpora.FRENCH_VALID, corpora.FRENCH_TEST))
    data = dataclasses.replace(
        base.data,
        train=str(work.data / corpora.FRENCH_TRAIN),
        valid=valid,
        test=test,
        target_lang="fr",
        vocab_size=work.size(32_000, 500),
    )
    every = steps // POINTS
    train = dataclasses.replace(
        base.train, steps=steps, eval_every=every, checkpoint_every=steps, log_every=every
    )
    model = base.model
    if recipe == "fast":
        model = dataclasses.replace(model, **FAST_MODEL | {"d_ff": model.d_ff * 3 // 4})
        train = dataclasses.replace(train, **FAST_TRAIN, warmup_steps=steps // 20)
    return Config(data=data, model=model, train=train)


def report(figures: Figures, recipe: str, workdir: Workdir, step_seconds: float) -> None:
    lines = [json.loads(line) for line in workdir.metrics.read_text().splitlines()]
    for line in lines:
        figures.add(
            "The curves on newstest2013",
            recipe=recipe,
            step=line["step"],
            seconds_in_steps=line["step"] * step_seconds,
            loss=line["loss"],
            perplexity=line["valid_perplexity"],
            greedy_BLEU=line["valid_bleu"],
        )
    figures.add(
        "BLEU on newstest2014",
        recipe=recipe,
        milliseconds_a_step=1e3 * step_seconds,
        steps=lines[-1]["step"],
        BLEU=read_json(workdir.results)["test_bleu"],
    )
    figures.check(f"steps skipped by the {recipe} recipe", sum(x["skipped"] for x in lines), 0)
