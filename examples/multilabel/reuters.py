"""Turns NLTK's copy of Reuters-21578 into a corpus of stories and their topics.

python examples/multilabel/reuters.py REUTERS_FOLDER CORPUS_FOLDER
"""

import argparse
import html
from collections import Counter
from pathlib import Path

WORDS = 40  # a story's headline and first sentence, which a CPU can train on


def read_topics(folder: Path) -> dict[str, list[str]]:
    """Returns each story's topics, with those first that are most common in training."""
    lines = (folder / "cats.txt").read_text("utf-8-sig").splitlines()
    topics = {name: labels for name, *labels in filter(None, map(str.split, lines))}
    counts = Counter(x for name in topics if name.startswith("training/") for x in topics[name])
    return {name: sorted(labels, key=lambda x: (-counts[x], x)) for name, labels in topics.items()}


def main(reuters: Path, corpus: Path) -> None:
    rows: dict[str, list[str]] = {"training": [], "test": []}
    for name, labels in read_topics(reuters).items():
        words = html.unescape((reuters / name).read_text("latin-1")).lower().split()
        rows[name.split("/")[0]].append(f"{' '.join(words[:WORDS])}\t{' '.join(labels)}\n")
    valid = rows["training"][::10]
    del rows["training"][::10]
    corpus.mkdir(parents=True, exist_ok=True)
    for split, lines in (("train", rows["training"]), ("valid", valid), ("test", rows["test"])):
        (corpus / f"{split}.tsv").write_text("".join(lines), "utf-8")
        print(f"Wrote {len(lines):,} stories to {corpus / split}.tsv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reuters", type=Path, help="the unpacked folder, which holds cats.txt")
    parser.add_argument("corpus", type=Path)
    try:
        main(**vars(parser.parse_args()))
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}")
