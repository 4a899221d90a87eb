"""Does `train.guided_attention` make cross-attention find the true alignment?

    python benchmarks/extensions/alignment.py SCRATCH

The corpus is made up: 8 to 20 numbers below 20, in English and in German. A German teen is written
as two words, so the alignment runs from left to right without being the diagonal.
"""

import random
import sys
from pathlib import Path

import jax
import numpy as np
from etils import epath
from synthetic import train

from t2t_jax import Translator
from t2t_jax.data.corpora.numbers import english, german
from t2t_jax.model import with_weights
from t2t_jax.storage.model_folder import read_model


def example(generator: random.Random) -> tuple[str, str, list[int]]:
    """A pair, and for each target word the place of its source word."""
    numbers = generator.choices(range(20), k=generator.randint(8, 20))
    parts = [(n - 10, 10) if n > 12 else (n,) for n in numbers]
    target = " ".join(german(n) for part in parts for n in part)
    return " ".join(map(english, numbers)), target, [i for i, p in enumerate(parts) for _ in p]


def aligned(
    workdir: Path, sources: list[str], targets: list[str], places: list[list[int]]
) -> float:
    """The share of target words whose attention, over all layers and heads, peaks at their own."""
    (settings, vocabulary), weights = read_model(epath.Path(workdir))
    weights, sides = jax.tree.map(np.asarray, weights), []
    for lines in (sources, targets):
        ids = vocabulary.target.encode(lines)
        assert [len(x) - 1 for x in ids] == [len(line.split()) for line in lines]
        sides.append(np.array([x + [settings.model.pad_id] * (41 - len(x)) for x in ids]))
    cross = jax.jit(lambda w: with_weights(settings.model, w).attention_weights(*sides).cross)
    peaks = np.asarray(cross(weights).mean((0, 2)).argmax(-1))
    hits = [peak[: len(true)] == true for peak, true in zip(peaks, places, strict=True)]
    return float(np.concatenate(hits).mean())


def main(scratch: Path) -> None:
    generator = random.Random(0)
    corpus = [example(generator)[:2] for _ in range(20_000)]
    sources, targets, places = map(
        list, zip(*(example(generator) for _ in range(300)), strict=True)
    )
    for weight in (0, 1):
        settings = f"train.guided_attention={weight}", "data.vocab_type=bpe", "data.vocab_size=600"
        workdir = train(scratch / f"guided-{weight}", corpus, *settings)
        exact = np.mean(np.array(Translator.load(workdir).translate(sources)) == targets)
        print(
            f"train.guided_attention={weight}: {aligned(workdir, sources, targets, places):.1%} "
            f"of words aligned, {exact:.1%} of sentences exactly right"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
