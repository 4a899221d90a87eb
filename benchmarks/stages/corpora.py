"""The corpora of the report, by their places in the data folder."""

from pathlib import Path

from t2t_jax.data import numbers

TRAIN = "multi30k/train", "tatoeba/en-de.tsv", "europarl/train"
VALID, TEST = "multi30k/val", "multi30k/test_2016_flickr"


def missing(folder: Path) -> list[str]:
    names = (name for corpus in (*TRAIN, VALID, TEST) for name in _files(corpus))
    return [name for name in names if not (folder / name).is_file()]


def write_toy(folder: Path) -> Path:
    """Writes spelled numbers in the corpora's places."""
    for first, corpus in enumerate((*TRAIN, VALID, TEST)):
        values = range(first, 1000, 5 if corpus in TRAIN else 25)
        sides = [list(map(spell, values)) for spell in (numbers.english, numbers.german)]
        if corpus.endswith(".tsv"):
            sides = [list(map("\t".join, zip(*sides, strict=True)))]
        for name, lines in zip(_files(corpus), sides, strict=True):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("\n".join(lines) + "\n", "utf-8")
    return folder


def _files(corpus: str) -> list[str]:
    return [corpus] if corpus.endswith(".tsv") else [f"{corpus}.en", f"{corpus}.de"]
