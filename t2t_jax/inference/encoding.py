"""Turns a caller's pairs and target prefixes into token ids."""

from collections.abc import Iterable, Sequence

from t2t_jax.data.directions import Direction
from t2t_jax.data.vocabulary import Tokenizer
from t2t_jax.errors import require
from t2t_jax.inference.arguments import checked_text, clean_sentences
from t2t_jax.inference.directions import Directions


def encode_pairs(
    directions: Directions, direction: Direction, sources: Sequence[str], targets: Sequence[str]
) -> tuple[list[list[int]], list[list[int]]]:
    """Returns the ids of the sources, with the direction's prefix, and those of the targets."""
    sources, targets = clean_sentences(sources), clean_sentences(targets)
    require(len(sources) == len(targets), f"{len(sources)} sources have {len(targets)} targets.")
    directions.require_target(direction, sources)
    vocabulary = directions.vocabulary(direction)
    prefixed = [vocabulary.source.prefixed(direction.prefix, source) for source in sources]
    return vocabulary.source.encode(prefixed), vocabulary.target.encode(targets)


def encode_target_prefixes(
    target: Tokenizer, prefixes: str | Iterable[str] | None, count: int, limit: int
) -> list[list[int]]:
    """Returns the ids that each of `count` translations must begin with, at most `limit` each."""
    if prefixes is None or isinstance(prefixes, str) or not isinstance(prefixes, Iterable):
        prefixes = [checked_text("target_prefix", "" if prefixes is None else prefixes)] * count
    texts = clean_sentences(prefixes) or [""] * count
    require(len(texts) == count, f"{count} sentences have {len(texts)} target prefixes.")
    encoded = target.encode(texts)
    require(all(len(ids) <= limit for ids in encoded), f"A target prefix has over {limit} tokens.")
    for text, ids in zip(texts, encoded, strict=True):
        first, *rest = ids[len(target.first_ids) :]
        require(
            rest[:1] != [target.unk_id] or first not in target.blank_ids,
            f"The vocabulary cannot spell the start of the target prefix {text!r:.40}.",
        )
    return [ids[:-1] if text else [] for text, ids in zip(texts, encoded, strict=True)]
