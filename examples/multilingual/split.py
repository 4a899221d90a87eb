"""Splits Tatoeba's English-German and English-Chinese pairs into training, validation and test.

    python examples/multilingual/split.py en-de.tsv en-zh.tsv OUTPUT_FOLDER

No held-out sentence, in any language, is in either training corpus.
"""

import sys
import zlib
from pathlib import Path

from t2t_jax import read_corpus

HELD_OUT = {"test": 1000, "valid": 400}  # at most


def checksum(text: str) -> int:
    return zlib.crc32(text.encode())


def split_of(english: str) -> str:
    return {0: "test", 1: "test", 2: "valid"}.get(checksum(english) % 50, "train")


def write_splits(corpus: str, language: str, folder: Path) -> None:
    pairs = list(zip(*read_corpus(f"{corpus}#1,2"), strict=True))
    pairs.sort(key=lambda pair: checksum("".join(pair)))  # the files are sorted by length
    splits = {
        split: [pair for pair in pairs if split_of(pair[0]) == split][:size]
        for split, size in HELD_OUT.items()
    }
    held_out = {pair[1] for chosen in splits.values() for pair in chosen}
    splits["train"] = [x for x in pairs if split_of(x[0]) == "train" and x[1] not in held_out]
    for split, chosen in splits.items():
        lines = ["\t".join(pair) + "\n" for pair in [("en", language), *chosen]]
        (folder / f"{split}.{language}.tsv").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    german, chinese, output = sys.argv[1:]
    Path(output).mkdir(parents=True, exist_ok=True)
    write_splits(german, "de", Path(output))
    write_splits(chinese, "zh", Path(output))
