"""Reads a tokenizer of whichever kind its files show."""

from etils import epath

from t2t_jax.data.tokenizers import sidecars
from t2t_jax.data.tokenizers.sentence_pieces import Tokenizer
from t2t_jax.data.tokenizers.tagged import TaggedTokenizer
from t2t_jax.errors import UserError, require
from t2t_jax.files import read_json


def load_tokenizer(path: epath.Path) -> Tokenizer:
    """Reads what `Tokenizer.save` wrote, or a plain SentencePiece model."""
    tokenizer, languages = _without_languages(path), path.with_suffix(sidecars.LANGUAGES)
    return tokenizer.with_languages(**read_json(languages)) if languages.exists() else tokenizer


def _without_languages(path: epath.Path) -> Tokenizer:
    if not path.exists() and (pipeline := path.with_suffix(sidecars.PIPELINE)).exists():
        from t2t_jax.data.tokenizers.pipeline import PipelineTokenizer

        return PipelineTokenizer(pipeline.read_bytes())
    require(path.exists(), f"The vocabulary {path} does not exist. Check the path.")
    damaged = f"{path} is not a SentencePiece model. Name, or restore, the .model file."
    require(serialized := path.read_bytes(), damaged)
    try:
        tokenizer = Tokenizer(serialized)
    except (RuntimeError, ValueError) as error:
        raise UserError(damaged) from error
    require(tokenizer.eos_id >= 0, f"{path} has no end token. Train it with an eos_id.")
    if (added := path.with_suffix(sidecars.ADDED)).exists():
        return tokenizer.extended(read_json(added)["ids"])
    if (tags := path.with_suffix(sidecars.TAGS)).exists():
        return TaggedTokenizer(serialized, read_json(tags)["tags"])
    ids = path.with_suffix(sidecars.IDS)
    return tokenizer.renumbered(read_json(ids)["ids"]) if ids.exists() else tokenizer
