"""Do unscaled dot products fall behind additive scores at a large d_k, as section 3.2.1 says?

    python benchmarks/extensions/scores.py SCRATCH

The corpus is the demo's: numbers in English and in German. The model has one head, of width 256.
"""

import sys
from pathlib import Path

import numpy as np
from synthetic import train

from t2t_jax import Translator
from t2t_jax.data.corpora.numbers import english, german

SCORES = {
    "scaled": "model.scaled_attention=true",
    "unscaled": "model.scaled_attention=false",
    "additive": "model.attention_scores=additive",
}


def main(scratch: Path) -> None:
    numbers = np.random.default_rng(0).choice(1_000_000, 20_500, replace=False).tolist()
    pairs = [(english(n), german(n)) for n in numbers]
    sources, targets = map(list, zip(*pairs[:500], strict=True))
    for name, setting in SCORES.items():
        workdir = train(scratch / name, pairs[500:], "model.num_heads=1", "model.d_k=256", setting)
        exact = np.mean(np.array(Translator.load(workdir).translate(sources)) == targets)
        print(f"{name}: {exact:.1%} of sentences exactly right")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
