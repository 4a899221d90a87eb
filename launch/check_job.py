"""Checks that a job's config loads, and that a TPU slice's workers will find what it reads.

    check_job.py CHECKOUT SLICE_TYPE WATCHED_CORPUS ARGUMENTS...

`tpu.sh check` runs this in a copy of what it uploads. Nothing is downloaded but a config.
"""

import contextlib
import glob
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from t2t_jax.cli.parser import parse
from t2t_jax.data.corpora import public
from t2t_jax.data.corpora.corpus import open_corpus
from t2t_jax.data.corpora.formats import Languages
from t2t_jax.errors import UserError, printable, require
from t2t_jax.experiment.config import Config, load_config
from t2t_jax.experiment.setup import check_config
from t2t_jax.interop.loading import is_hub_name
from t2t_jax.planning.jobset import nodes_for

Check = Callable[[], object]

# The workers make or download these themselves.
PUBLIC = ("numbers:", "sacrebleu:", *(f"{edition}:" for edition in public.EDITIONS))
MEND = (
    "The workers get only the files of the checkout that git does not ignore, and relative paths "
    "start there. Copy any other to the bucket with `gcloud storage cp`, and name it by gs://."
)


def problems(
    checkout: str, slice_type: str, watched: str, arguments: Sequence[str]
) -> Iterator[str]:
    options = parse(arguments)
    try:
        if options.command == "train":
            config = _load(options)
            checks = [
                *_of_training(config, watched, checkout),
                *_of_slice(slice_type, config, options.workdir),
            ]
        else:
            checks = list(_of_inference(options, checkout))
    except UserError as error:
        yield str(error)
        return
    for check in checks:
        try:
            check()
        except UserError as error:
            yield str(error)


def _load(options: Namespace) -> Config:
    name = options.config
    if name.startswith("gs://"):
        with tempfile.NamedTemporaryFile(suffix=".json") as file:
            _in_bucket(name, "cp", name, file.name)
            return load_config(file.name, options.overrides)
    if Path(name).suffix or "/" in name:  # anything else is meant as a preset
        _require_path(name)
    return load_config(name, options.overrides)


def _of_training(config: Config, watched: str, checkout: str) -> Iterator[Check]:
    data = config.data
    data.require_corpora()
    check_config(config, imports=False)
    corpora = [(entry.corpus, entry.languages) for entry in data.all_entries()]
    yield from _of_corpora([*corpora, (watched, corpora[0][1])], data.tfds_dir)
    yield from _of_paths(data.vocab, data.source_vocab)
    yield from _of_models([config.train.init_from], checkout)


def _of_slice(slice_type: str, config: Config, workdir: str) -> list[Check]:
    try:
        nodes = nodes_for(slice_type)
    except UserError:  # the older chips, and sizes that are no power of two
        return []
    shared = nodes.hosts == 1 or workdir.startswith("gs://")
    message = f"The workers of a new {slice_type} share no disk. Name --workdir gs://BUCKET/RUN."
    return [partial(config.mesh.shape, nodes.devices), partial(require, shared, message)]


def _of_inference(options: Namespace, checkout: str) -> Iterator[Check]:
    given = vars(options)
    yield from _of_models(options.model, checkout)
    yield from _of_corpora([(given.get("data") or "", None)], given.get("tfds_dir", ""))
    yield from _of_paths(*map(given.get, ("input", "source", "baseline")))
    yield from _of_paths(*given.get("references", ()))


def _of_paths(*paths: str | None) -> list[Check]:
    return [partial(_require_path, path) for path in paths if path]


def _of_models(names: list[str], checkout: str) -> list[Check]:
    with contextlib.chdir(checkout):  # in the copy, an ignored runs/base looks like a Hub's name
        return _of_paths(*(name for name in names if not is_hub_name(name)))


def _of_corpora(corpora: list[tuple[str, Languages | None]], tfds_dir: str) -> Iterator[Check]:
    """Without languages, which only a model's folder knows, files are found by their prefix."""
    from_tfds = [name for name, _ in corpora if name.startswith("tfds:")]
    if from_tfds and tfds_dir:
        yield from _of_paths(tfds_dir)
    elif from_tfds:
        print(
            f"Warning: the workers will download and build {from_tfds[0]} while the slice is "
            "billed. docs/wmt.md shows how to build it beforehand.",
            file=sys.stderr,
        )
    for name, languages in dict.fromkeys(corpora):
        if not name or name.startswith(("tfds:", *PUBLIC)):
            continue
        if languages and "gs://" not in name:
            yield partial(_require_corpus, name, languages)
        else:
            yield from _of_paths(*name.partition("#")[0].split(","))


def _require_corpus(name: str, languages: Languages) -> None:
    try:
        files = open_corpus(name, languages).files
    except UserError as error:
        raise UserError(f"{error}\n{MEND}") from error
    for file in files:
        _require_path(file)


def _require_path(path: str) -> None:
    """Checks a file, a folder, or the prefix of a corpus's two files."""
    if path.startswith("gs://"):
        _in_bucket(path, "ls", f"{path.rstrip('/')}*" if path.count("/") > 2 else path)
        return
    found = [path] if Path(path).exists() else glob.glob(f"{glob.escape(path)}.*")
    inside = (Path(each).resolve().is_relative_to(Path.cwd()) for each in found)
    require(found and all(inside), f"{path} will not be on the workers.\n{MEND}")


def _in_bucket(path: str, *command: str) -> None:
    """Asks gcloud, whose login is the only one that the launcher needs."""
    try:
        gcloud = ["gcloud", "storage", *command, "--quiet"]
        subprocess.run(gcloud, check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(
            f"{path} is missing, or you may not read it. Check the path, or copy it there with "
            f"`gcloud storage cp`.\n{getattr(error, 'stderr', error)}".strip()
        ) from error


if __name__ == "__main__":
    found = list(problems(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:]))
    for problem in found:
        print(printable(f"Problem: {problem}".replace("\n", "\n  ")), file=sys.stderr)
    sys.exit(bool(found))
