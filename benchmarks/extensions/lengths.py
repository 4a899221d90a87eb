"""Do rotary positions carry over to longer sentences than any in training, better than sinusoids?

    python benchmarks/extensions/lengths.py SCRATCH

The corpus is made up: lists of 4 to 16 numbers below 20, in English and in German.
"""

import random
import sys
from pathlib import Path

import numpy as np
from sacrebleu import corpus_bleu
from synthetic import train

from t2t_jax import Translator
from t2t_jax.data.corpora.numbers import english, german


def lists(count: int, shortest: int, longest: int, seed: int) -> list[tuple[str, str]]:
    generator = random.Random(seed)
    rows = [
        generator.choices(range(20), k=generator.randint(shortest, longest)) for _ in range(count)
    ]
    return [(" ".join(map(english, row)), " ".join(map(german, row))) for row in rows]


def main(scratch: Path) -> None:
    for positions in ("sinusoidal", "rotary"):
        settings = f"model.positions={positions}", "data.vocab_type=bpe", "data.vocab_size=600"
        translator = Translator.load(train(scratch / positions, lists(20_000, 4, 16, 0), *settings))
        for lengths in ((9, 16), (17, 20), (21, 32)):
            sources, targets = map(list, zip(*lists(300, *lengths, 1), strict=True))
            translations = translator.translate(sources)
            print(
                f"{positions}, {lengths[0]} to {lengths[1]} words: "
                f"BLEU {corpus_bleu(translations, [targets]).score:.1f}, "
                f"{np.mean(np.array(translations) == targets):.1%} exactly right"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
