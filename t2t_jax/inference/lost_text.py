"""Warns of text that translation may have lost, and gives the line numbers."""

import logging
from collections.abc import Callable, Container, Mapping, Sequence

from t2t_jax.data.directions import Direction
from t2t_jax.data.tokenizers.vocabulary import Vocabulary
from t2t_jax.inference.alignment.keeper import Line
from t2t_jax.inference.alignment.words import Draft
from t2t_jax.inference.text.line_splitting import has_splitter, split_sentences

log = logging.getLogger(__name__)

_SHOWN = 20
_SHORT_RATIO = 0.75  # translation tokens per source token; merely merged sentences keep more


def warn(
    lines: Mapping[int, tuple[Line, Sequence[Draft]]],
    vocabulary: Vocabulary,
    direction: Direction,
    limit: int,
    chosen: Container[str],
) -> None:
    """Takes each line and its best translation, by number. A `chosen` setting is no news."""

    def warn_if(has: Callable[[Line, Sequence[Draft]], object], message: str) -> None:
        if numbers := [str(number) for number, line in lines.items() if has(*line)]:
            more = f" and {len(numbers) - _SHOWN} more" * (len(numbers) > _SHOWN)
            log.warning(
                message, f"line{'s' * (len(numbers) > 1)} {', '.join(numbers[:_SHOWN])}{more}"
            )

    warn_if(
        lambda line, _: line.is_too_long,
        f"Translating long line(s) in pieces, since the model takes {limit} tokens: %s.",
    )
    warn_if(
        lambda _, drafts: any(vocabulary.target.eos_id not in x.ids for x in drafts),
        "The translation is cut off at the length limit in %s. Mostly the model is repeating "
        "itself; if not, raise decode.extra_length.",
    )
    warn_if(
        lambda _, drafts: any(x.lacks_a_term for x in drafts),
        "A term of the glossary could not be put into %s.",
    )
    warn_if(
        lambda line, _: line.masked and line.masked.is_reordered,
        "Placeholders keep their order in %s, where the translation needs another. Number them in "
        "the source, as in %%1$s or {0}.",
    )
    if "protect" not in chosen:
        warn_if(
            lambda line, _: (
                not line.is_protected
                and any(vocabulary.source.unk_id in x.ids for x in line.sources)
            ),
            "The vocabulary cannot spell a character of %s. --protect (protect=True) copies such "
            "text into the output, and --no-protect ends this warning.",
        )
    if "split_sentences" not in chosen:
        warn_if(
            lambda _, drafts: (
                len(drafts) == 1 and _seems_cut_short(vocabulary, direction, drafts[0])
            ),
            "Sentences seem to be lost in %s. --split-sentences (split_sentences=True) translates "
            "them one by one, and --no-split-sentences ends this warning.",
        )


def _seems_cut_short(vocabulary: Vocabulary, direction: Direction, draft: Draft) -> bool:
    """Returns whether a translation has fewer sentences and far fewer tokens than its source."""
    line, translation = draft.source.body, draft.text
    if not has_splitter() or (count := len(split_sentences(line, direction.source_lang))) == 1:
        return False
    given, found = vocabulary.source.split(line), vocabulary.target.split(translation)
    fewer = len(split_sentences(translation, direction.target_lang)) < count
    return fewer and len(found) < _SHORT_RATIO * len(given)
