"""One function for each command. Each imports only what it needs, to start quickly."""

import json
from argparse import Namespace
from typing import Any

from etils import epath

from t2t_jax.errors import require


def train(options: Namespace) -> None:
    from t2t_jax.experiment.config import load_config
    from t2t_jax.experiment.run import run
    from t2t_jax.experiment.workdir import Workdir
    from t2t_jax.parallel.compilation import cache_compilations

    config = load_config(options.config, options.overrides)
    cache_compilations()
    if report := run(config, Workdir(options.workdir)):
        print(report)


def prepare(options: Namespace) -> None:
    from t2t_jax.experiment import preparation
    from t2t_jax.experiment.config import load_config
    from t2t_jax.experiment.workdir import Workdir

    config, workdir = load_config(options.config, options.overrides), Workdir(options.workdir)
    with workdir.locked():
        preparation.prepare(config, workdir)


def translate(options: Namespace) -> None:
    from t2t_jax.inference import Translator
    from t2t_jax.inference.streaming import translate_file

    translator = Translator.load(options.model)
    translate_file(
        translator, options.input, options.output, options.encoding, **_decoding(options)
    )


def evaluate(options: Namespace) -> None:
    from t2t_jax.inference import evaluation

    files = {key for key in ("data", "source", "reference") if getattr(options, key)}
    scoring = evaluation.Scoring(options.target_lang, options.tokenize, options.lowercase)
    if options.hypothesis:
        require(
            files == {"reference"}, "--hypothesis needs --reference, and no --data or --source."
        )
        scores = evaluation.score_file(
            options.hypothesis, options.reference, options.encoding, scoring
        )
    else:
        require(
            files in ({"data"}, {"source", "reference"}),
            "--model needs either --data, or --source and --reference.",
        )
        test_set = options.data or [options.source, *options.reference]
        scores = evaluation.score_model(
            options.model, test_set, options.encoding, scoring, **_decoding(options)
        )
    print(json.dumps(vars(scores)) if options.json else scores)


def average(options: Namespace) -> None:
    from t2t_jax.experiment.average import average
    from t2t_jax.experiment.workdir import Workdir

    average(Workdir(options.workdir), options.last, epath.Path(options.output))


def _decoding(options: Namespace) -> dict[str, Any]:
    names = ("beam_size", "length_penalty", "batch_size", "prefix")
    return {name: getattr(options, name) for name in names}
