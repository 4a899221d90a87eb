"""The tokenizers of T5, mT5 and MADLAD-400."""

from etils import epath

from t2t_jax.data.tokenizers.lookup import extended
from t2t_jax.data.tokenizers.sentence_pieces import SentencePieceTokenizer
from t2t_jax.data.tokenizers.tokenizer import T5_TAG, Tokenizer, language_of
from t2t_jax.data.tokenizers.vocabulary import Vocabulary, load_tokenizer
from t2t_jax.errors import require
from t2t_jax.files import write_whole
from t2t_jax.interop.families import unigram
from t2t_jax.interop.hub import Settings, read_settings, write_settings

_PIECES = "spiece.model"
_NEVER = -1e4  # as the score of a piece that only fills a gap in the ids


def read_vocabulary(folder: epath.Path, theirs: Settings) -> Vocabulary:
    if (folder / _PIECES).exists():
        tokenizer = load_tokenizer(folder / _PIECES)
    else:  # transformers 5 saves nothing else
        tokenizer = SentencePieceTokenizer(
            unigram.as_sentencepiece(read_settings(folder / "tokenizer.json"))
        )
    if tokenizer.pad_id == tokenizer.piece_count:  # MADLAD-400 pads with its <s>
        tokenizer = SentencePieceTokenizer(
            unigram.with_padding(tokenizer.serialized, theirs["pad_token_id"])
        )
    tokenizer = extended(tokenizer, _added_tokens(folder, tokenizer.size))
    if "<2en>" in tokenizer.pieces:
        tags = {language_of(tag): tag for tag in filter(T5_TAG.fullmatch, tokenizer.pieces)}
        tokenizer = tokenizer.with_languages(tags, as_tags=True)
    return Vocabulary(tokenizer, tokenizer)


def _added_tokens(folder: epath.Path, first: int) -> dict[str, int]:
    """Returns the added tokens with ids from `first` on, from any file that may list them.

    Different versions of transformers put them in three different files.
    """
    listed, fast, slow = (
        read_settings(folder / f"{name}.json", optional=True)
        for name in ("added_tokens", "tokenizer", "tokenizer_config")
    )
    added = listed | {token["content"]: token["id"] for token in fast.get("added_tokens", [])}
    added |= {x["content"]: int(n) for n, x in slow.get("added_tokens_decoder", {}).items()}
    require(
        all(text and isinstance(token, int) and token < 2**20 for text, token in added.items()),
        f"The added tokens in {folder} are damaged. Restore the tokenizer's files.",
    )
    # The sentinel tokens of pretraining are not text, and must not appear in a translation.
    return {x: n for x, n in added.items() if n >= first and not x.startswith("<extra_id_")}


def write(folder: epath.Path, tokenizer: Tokenizer) -> None:
    """Writes the tokenizer without sentinels, whose ids new pieces may have taken."""
    from t2t_jax.data.tokenizers.pipeline import added_token

    vocab = unigram.scored_pieces(tokenizer.serialized)
    vocab += [(piece, _NEVER) for piece in tokenizer.pieces[len(vocab) :]]
    special = {
        f"{name}_token": tokenizer.pieces[getattr(tokenizer, f"{name}_id")]
        for name in ("pad", "eos", "unk")
    }
    pipeline = unigram.as_pipeline(tokenizer.serialized, vocab, tokenizer.unk_id, special.values())
    own_tags = [] if tokenizer.languages else tokenizer.tags
    for text in (*tokenizer.added, *own_tags):
        pipeline["added_tokens"].append(added_token(text, tokenizer.ids[text], special=False))
    own = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "clean_up_tokenization_spaces": False}
    write_settings(folder, tokenizer=pipeline, tokenizer_config=own | special)
    write_whole(folder / _PIECES, tokenizer.serialized)
