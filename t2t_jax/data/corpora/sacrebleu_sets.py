"""The named test sets that sacreBLEU downloads and keeps in its cache."""

import difflib
import logging
from collections.abc import Sequence

from t2t_jax.data.corpora.formats import Languages
from t2t_jax.errors import UserError, require
from t2t_jax.languages import base_language

log = logging.getLogger(__name__)


def files(name: str, chosen: Sequence[str], languages: Languages) -> tuple[str, ...]:
    """Returns the source file, then the files of the chosen references (by default, all)."""
    from sacrebleu.dataset import DATASETS
    from sacrebleu.utils import SACREBLEU_DIR

    if name not in DATASETS:
        close = "".join(f" Did you mean {x}?" for x in difflib.get_close_matches(name, DATASETS, 1))
        raise UserError(f"sacreBLEU has no test set {name!r}.{close} See `sacrebleu --list`.")
    dataset, pair = DATASETS[name], "-".join(languages)
    if pair not in dataset.langpairs:
        pair = "-".join(map(base_language, languages))
    require(
        pair in dataset.langpairs,
        f"{name} has no {pair}; it has {', '.join(dataset.langpairs)}. "
        "Check the source and target languages.",
    )
    try:
        paths = dict(zip(dataset.fieldnames(pair), dataset.get_files(pair), strict=True))
    except (Exception, SystemExit) as error:  # sacreBLEU exits on a wrong checksum
        raise UserError(
            f"sacreBLEU could not fetch {name} ({error!r:.200}).\nDelete {SACREBLEU_DIR}/{name} "
            "and try again, or copy that folder from a machine that has it."
        ) from error
    references = {
        field.partition(":")[2] or field: paths[field]
        for field in sorted(paths)
        if field.partition(":")[0] == "ref"
    }
    require(
        references.keys() >= set(chosen),
        f"{name} has the references {', '.join(references)} for {pair}. Choose among them.",
    )
    own = dataset.get_reference_files(pair) if "/" in name else ()  # as wmt21/B names its own
    chosen = chosen or [key for key, path in references.items() if path in own] or list(references)
    if len(references) > 1:
        log.info("%s %s: references %s of %s", name, pair, *map(", ".join, (chosen, references)))
    return paths["src"], *(references[key] for key in chosen)
