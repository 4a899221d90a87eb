"""Brings a work folder to the point where training can start."""

import logging
from typing import NamedTuple

import numpy as np

from t2t_jax.data.corpus import open_configured
from t2t_jax.data.prepare import Preparation, prepared_layout
from t2t_jax.data.rows import RowLayout
from t2t_jax.data.vocabulary import SOURCE_VOCAB_FILE, VOCAB_FILE, Vocabulary
from t2t_jax.decoding.config import DEFAULT_SOURCE_LENGTH, overridden
from t2t_jax.errors import require
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.held_out import HeldOut
from t2t_jax.experiment.setup import RunSetup
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.model.config import position_limit
from t2t_jax.storage.model_folder import ModelSettings, ModelSpec

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    spec: ModelSpec
    layout: RowLayout


def prepare(setup: RunSetup, workdir: Workdir) -> None:
    """Checks the work folder, then makes what is missing of the vocabulary and the rows."""
    config = setup.config
    config.data.require_corpora()
    require_rows_fit(config, config.data.row_length)
    workdir.require_usable(config)
    data = config.data
    corpora = [open_configured(name, data) for name in data.corpora]
    held_out = {name: HeldOut(config, name) for name in (data.valid, data.test) if name}
    for corpus in corpora:
        if first := next(corpus.read(), None):
            sides = data.source_lang, first[0], data.target_lang, first[1]
            log.info("First pair of %s:\n  %s: %.200s\n  %s: %.200s", corpus.name, *sides)

    inherited = setup.spec and setup.spec.vocabulary
    preparation = Preparation(corpora, data, config.seed, workdir.prepared, inherited)
    given = {"data.vocab": VOCAB_FILE} | (
        {} if data.joint_vocab else {"data.source_vocab": SOURCE_VOCAB_FILE}
    )
    settings = " and ".join(f"{key}={workdir.checkpoints / name}" for key, name in given.items())
    mend = f" To keep the run's vocabulary, set {settings}."
    if trained := workdir.trained():
        workdir.require_unchanged(preparation.vocabulary_changes(), mend)
    else:
        workdir.write_config(config)

    def require_the_runs(vocabulary: Vocabulary) -> None:
        if trained and trained.vocabulary.fingerprint != vocabulary.fingerprint:
            workdir.require_unchanged(["the vocabulary differs"], mend)

    resuming = trained is not None and workdir.read_config().data.corpora == data.corpora
    preparation.rows(preparation.vocabulary(require_the_runs), resuming)
    for name, sentences in held_out.items():
        pairs = list(zip(sentences.sources, sentences.references, strict=True))
        if (lines := np.flatnonzero(preparation.trained_on(pairs)) + 1).size:
            shown = ", ".join(map(str, lines[:20])) + ", ..." * (len(lines) > 20)
            log.warning(
                "%d of the %d pairs of %s share a sentence with the training data: numbers %s",
                len(lines), len(pairs), name, shown,
            )  # fmt: skip


def read_prepared(setup: RunSetup, workdir: Workdir) -> Prepared:
    """Describes the config's model, now that the vocabulary and the rows are known."""
    vocabulary, layout = Vocabulary.load(workdir.prepared), prepared_layout(workdir.prepared)
    config = setup.config
    require_rows_fit(config, layout.longest)
    longest, split = layout.source_length, config.decode.split_sentences
    if setup.spec:  # it has seen longer sentences than this corpus may have
        known = setup.spec.settings.decode.max_source_length or DEFAULT_SOURCE_LENGTH
        longest = max(longest, known)
        split = setup.spec.settings.decode.split_sentences if split is None else split
    settings = ModelSettings(
        source_lang=config.data.source_lang,
        target_lang=config.data.target_lang,
        prefix=config.data.prefix,
        model=setup.model(vocabulary),
        decode=overridden(
            config.decode,
            max_source_length=config.decode.max_source_length or longest,
            split_sentences=split,
        ),
        score=config.score,
    )
    return Prepared(ModelSpec(settings, vocabulary), layout)


def require_rows_fit(config: Config, row_length: int) -> None:
    limits = {
        "train.batch_tokens": config.train.batch_tokens,
        "model.max_positions": position_limit(config.model),
    }
    for key, limit in limits.items():
        require(
            limit >= row_length,
            f"{key} is {limit}, less than one row of {row_length} tokens. "
            "Raise it, or lower data.row_length.",
        )
