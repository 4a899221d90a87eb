"""Swaps the targets of neighbours in a tenth of a corpus, and counts what `--similarity` removes.

python benchmarks/misaligned.py CORPUS en de [--pairs 5000] [--min-similarity 0.6]
"""

import argparse
import random

from t2t_jax import read_corpus
from t2t_jax.cleaning.similarity import with_similarity


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "source_lang", "target_lang"):
        parser.add_argument(name)
    parser.add_argument("--pairs", type=int, default=5000)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--min-similarity", type=float)
    options = parser.parse_args()
    sides = read_corpus(
        options.corpus, source_lang=options.source_lang, target_lang=options.target_lang
    )
    pairs = [pair for pair in zip(*sides, strict=True) if all(pair)][options.skip :][
        : options.pairs
    ]
    firsts = random.Random(0).sample(range(0, len(pairs) - 1, 2), len(pairs) // 20)
    swapped = {i + offset for i in firsts for offset in (0, 1)}
    noisy = ((x, pairs[i ^ 1][1] if i in swapped else y) for i, (x, y) in enumerate(pairs))
    verdicts = with_similarity(((pair, "") for pair in noisy), "", options.min_similarity)
    removed = {i for i, (_, reason) in enumerate(verdicts) if reason}
    print(f"Removed {len(removed & swapped) / len(swapped):.1%} of {len(swapped):,} swapped pairs,")
    others = len(pairs) - len(swapped)
    print(f"and {len(removed - swapped) / others:.1%} of the {others:,} others.")


if __name__ == "__main__":
    main()
