"""One function for each command. Each imports only what it needs, to start quickly."""

import json
import logging
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from etils import epath

from t2t_jax.errors import require

if TYPE_CHECKING:
    from t2t_jax.inference import Translator


def train(options: Namespace) -> None:
    from t2t_jax.experiment.config import load_config
    from t2t_jax.experiment.run import run
    from t2t_jax.experiment.workdir import Workdir
    from t2t_jax.parallel.compilation import cache_compilations

    config = load_config(options.config, options.overrides)
    leader = _join(options)
    cache_compilations()
    report = run(config, Workdir(options.workdir), options.profile)
    if report and leader:
        print(report)


def plan(options: Namespace) -> None:
    from t2t_jax.cli.plan_text import plan_text
    from t2t_jax.experiment.config import load_config
    from t2t_jax.experiment.plan import plan, plan_for_target

    config = load_config(options.config, options.overrides)
    if options.target:
        figures = plan_for_target(config, options.target, options.slices, options.search)
    else:
        require(options.slices == 1 and not options.search, "--slices and --search need --target.")
        figures = plan(config, options.devices)
    print(json.dumps(figures) if options.json else plan_text(figures))


def prepare(options: Namespace) -> None:
    from t2t_jax.experiment import preparation
    from t2t_jax.experiment.config import load_config
    from t2t_jax.experiment.workdir import Workdir

    config, workdir = load_config(options.config, options.overrides), Workdir(options.workdir)
    with workdir.locked():
        preparation.prepare(config, workdir)


def translate(options: Namespace) -> None:
    from t2t_jax.inference.streaming import translate_file

    _join(options)
    translator = _translator(options)
    translate_file(
        translator, options.input, options.output, options.encoding, **_decoding(options)
    )


def evaluate(options: Namespace) -> None:
    from t2t_jax.inference import evaluation

    leader = bool(options.hypothesis) or _join(options)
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
            _translator(options), test_set, options.encoding, scoring, **_decoding(options)
        )
    if leader:
        print(json.dumps(vars(scores)) if options.json else scores)


def average(options: Namespace) -> None:
    from t2t_jax.experiment.average import average
    from t2t_jax.experiment.workdir import Workdir

    average(Workdir(options.workdir), options.last, epath.Path(options.output))


def _join(options: Namespace) -> bool:
    """Joins the job's other processes, if any. Returns whether this is the one that speaks."""
    from t2t_jax.parallel.processes import is_leader
    from t2t_jax.parallel.startup import join_processes

    join_processes(options.coordinator, options.num_processes, options.process_id)
    if not is_leader():
        logging.getLogger("t2t_jax").setLevel(logging.WARNING)
    return is_leader()


def _translator(options: Namespace) -> "Translator":
    from t2t_jax.inference import Translator
    from t2t_jax.parallel.mesh import MeshConfig, make_mesh

    return Translator.load(options.model, mesh=make_mesh(MeshConfig()))


def _decoding(options: Namespace) -> dict[str, Any]:
    names = ("beam_size", "length_penalty", "batch_size", "prefix")
    return {name: getattr(options, name) for name in names}
