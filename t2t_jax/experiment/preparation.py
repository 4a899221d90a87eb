"""Brings a work folder to the point where training can start."""

import dataclasses
import logging
from typing import NamedTuple

from t2t_jax.data.corpus import Corpus, open_corpus
from t2t_jax.data.prepare import Preparation, prepared_layout
from t2t_jax.data.rows import RowLayout
from t2t_jax.data.vocabulary import Vocabulary
from t2t_jax.errors import require
from t2t_jax.experiment.config import Config
from t2t_jax.experiment.workdir import Workdir
from t2t_jax.model import TransformerConfig
from t2t_jax.storage.model_folder import Description, ModelSettings

log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    description: Description
    layout: RowLayout


def corpus_of(config: Config, name: str) -> Corpus:
    return open_corpus(
        name, (config.data.source_lang, config.data.target_lang), config.data.encoding
    )


def prepare(config: Config, workdir: Workdir) -> None:
    """Checks the work folder, then makes what is missing of the vocabulary and the rows."""
    require(config.data.train, "data.train is empty. Name a corpus: --config.data.train=CORPUS")
    require_rows_fit(config, config.data.row_length)
    workdir.require_usable(config)
    corpus = corpus_of(config, config.data.train)
    if first := next(corpus.read(), None):
        log.info("First pair:\n  %s: %.200s\n  %s: %.200s",
                 config.data.source_lang, first[0], config.data.target_lang, first[1])  # fmt: skip

    preparation = Preparation(corpus, config.data, config.seed, workdir.prepared)
    mend = f" To keep the run's vocabulary, set data.vocab={workdir.checkpoints / 'vocab.model'}."
    if trained := workdir.trained():
        workdir.require_unchanged(preparation.vocabulary_changes(), mend)
    else:
        workdir.write_config(config)
    vocabulary = preparation.vocabulary()
    if trained and trained.vocabulary.fingerprint != vocabulary.fingerprint:
        workdir.require_unchanged(["the vocabulary differs"], mend)
    preparation.rows(vocabulary)


def read_prepared(config: Config, workdir: Workdir) -> Prepared:
    """The model that this config means, now that the vocabulary and the rows are known."""
    vocabulary, layout = Vocabulary.load(workdir.prepared), prepared_layout(workdir.prepared)
    require_rows_fit(config, layout.longest)
    model = TransformerConfig(
        **dataclasses.asdict(config.model),
        vocab_size=vocabulary.target.size,
        source_vocab_size=None if vocabulary.joint else vocabulary.source.size,
        pad_id=vocabulary.target.pad_id,
        start_id=vocabulary.target.eos_id,
    )
    settings = ModelSettings(
        source_lang=config.data.source_lang,
        target_lang=config.data.target_lang,
        model=model,
        decode=config.decode.overridden(
            max_source_length=config.decode.max_source_length or layout.source_length
        ),
        score=config.score,
    )
    return Prepared(Description(settings, vocabulary), layout)


def require_rows_fit(config: Config, row_length: int) -> None:
    limits = {
        "train.batch_tokens": config.train.batch_tokens,
        "model.max_positions": config.model.position_limit,
    }
    for key, limit in limits.items():
        require(
            limit >= row_length,
            f"{key} is {limit}, less than one row of {row_length} tokens. "
            "Raise it, or lower data.row_length.",
        )
