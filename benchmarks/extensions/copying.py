"""Does `model.copy` help with names and numbers that training never saw?

    python benchmarks/extensions/copying.py SCRATCH

The corpus is made up. Each sentence has a place name, which is random letters, and a number.
"""

import random
import sys
from pathlib import Path

from synthetic import train

from t2t_jax import Translator

TEMPLATES = [
    ("{name} has {number} inhabitants .", "{name} hat {number} Einwohner ."),
    ("We sent {number} letters to {name} .", "Wir haben nach {name} {number} Briefe geschickt ."),
    ("Train {number} stops in {name} .", "In {name} hält der Zug {number} ."),
    ("I lived in {name} until {number} .", "Bis {number} habe ich in {name} gewohnt ."),
]
KNOWN, UNSEEN = 300, 300  # names, and as many numbers


def main(scratch: Path) -> None:
    generator = random.Random(0)
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    drawn = ("".join(generator.choices(syllables, k=generator.randint(2, 4))) for _ in range(999))
    names = [name.title() for name in dict.fromkeys(drawn)][: KNOWN + UNSEEN]
    numbers = list(map(str, generator.sample(range(100, 100_000), KNOWN + UNSEEN)))

    def draw(count: int, among: slice) -> list[tuple[str, str, str, str]]:
        rows = []
        for _ in range(count):
            name, number = generator.choice(names[among]), generator.choice(numbers[among])
            pair = (side.format(name=name, number=number) for side in generator.choice(TEMPLATES))
            rows.append((*pair, name, number))
        return rows

    corpus = [row[:2] for row in draw(10_000, slice(KNOWN))]
    tests = {"known": draw(500, slice(KNOWN)), "unseen": draw(500, slice(KNOWN, None))}
    for copy in (False, True):
        settings = f"model.copy={copy}", "data.vocab_type=bpe", "data.vocab_size=600"
        translator = Translator.load(train(scratch / f"copy-{copy}", corpus, *settings))
        for kind, rows in tests.items():
            outputs = translator.translate([row[0] for row in rows])
            name, number = (
                sum(row[i] in out.split() for row, out in zip(rows, outputs, strict=True))
                / len(rows)
                for i in (2, 3)
            )
            print(f"model.copy={copy}, {kind}: {name:.1%} of names, {number:.1%} of numbers right")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
