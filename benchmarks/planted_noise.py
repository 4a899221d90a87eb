"""Plants noise of each kind in an English-German corpus, and counts what `t2t-jax clean` removes.

    python benchmarks/planted_noise.py CORPUS TEST_SET OUTPUT_FOLDER

It leaves noisy.tsv and kept.tsv there, to train on. Malformed lines are only in input.tsv.
"""

import collections
import random
import string
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from t2t_jax import read_corpus

Pair = tuple[str, str]
SHARE = 0.08  # of each kind, relative to the clean pairs


class Noise:
    """Makes a noisy pair of each kind out of a clean one."""

    def __init__(self, pairs: list[Pair], test: list[Pair]) -> None:
        self.pairs, self.test, self.random = pairs, test, random.Random(0)

    def kinds(self) -> dict[str, Callable[[Pair], Pair]]:
        return {
            "duplicate": lambda pair: pair,
            "near duplicate": lambda pair: (self.retyped(pair[0]), self.retyped(pair[1])),
            "source equal to target": lambda pair: (pair[0], pair[0]),
            "too long": self.paragraph,
            "unlike lengths": lambda pair: self.on_one_side(pair, self.resized),
            "wrong language": self.wrong_language,
            "markup": lambda pair: self.on_one_side(pair, self.marked_up),
            "junk": lambda pair: self.on_one_side(pair, self.junk),
            "overlap with the test set": self.from_the_test_set,
            "malformed": lambda pair: (f"{pair[0]} {pair[1]}", "\udcff"),
        }

    def on_one_side(self, pair: Pair, change: Callable[[str], str]) -> Pair:
        return self.random.choice([(change(pair[0]), pair[1]), (pair[0], change(pair[1]))])

    def retyped(self, text: str) -> str:
        choices = text.lower(), text.upper(), f"{text.rstrip('.')} !", text.replace(" ", "  ")
        return self.random.choice(choices)

    def paragraph(self, pair: Pair) -> Pair:
        while len(pair[0].split()) < 250:
            source, target = self.random.choice(self.pairs)
            pair = f"{pair[0]} {source}", f"{pair[1]} {target}"
        return pair

    def resized(self, text: str) -> str:
        words = text.split()
        return self.random.choice([" ".join(words[: max(len(words) // 4, 1)]), f"{text} " * 3])

    def wrong_language(self, pair: Pair) -> Pair:
        others = self.random.sample(self.pairs, 20)  # of which one has about the same length
        other = min(others, key=lambda x: abs(len(x[0]) - len(pair[0])))
        return self.random.choice([(pair[0], other[0]), (other[1], pair[1]), pair[::-1]])

    def marked_up(self, text: str) -> str:
        forms = "<p>{}</p>", "{}<br/>", '<a href="/more">{}</a>', "{}&nbsp;", "[b]{}[/b]"
        return self.random.choice(forms).format(text)

    def junk(self, text: str) -> str:
        def noise(characters: str) -> str:
            return "".join(x if x == " " else self.random.choice(characters) for x in text)

        misdecoded = f"{text} – Menü".encode().decode("cp1252", "replace")
        address = "https://example.org/" + "-".join(text.lower().split())
        letters, signs = noise(string.ascii_lowercase), noise(string.punctuation + string.digits)
        return self.random.choice([misdecoded, address, letters, signs])

    def from_the_test_set(self, pair: Pair) -> Pair:
        source, target = self.random.choice(self.test)
        return self.random.choice([(source, target), (self.retyped(source), target)])


def main(corpus: str, test_set: str, folder: Path) -> None:
    pairs, test = (
        [(x.replace("\t", " "), y.replace("\t", " ")) for x, y in zip(*read_corpus(name))]  # noqa: B905
        for name in (corpus, test_set)
    )
    noise = Noise(pairs, test)
    placed = [(float(index), "clean", pair) for index, pair in enumerate(pairs)]
    for kind, make in noise.kinds().items():
        for index in noise.random.sample(range(len(pairs)), round(SHARE * len(pairs))):
            source, target = make(pairs[index])
            later = noise.random.uniform(index, len(pairs))  # than the pair that it is made of
            placed.append((later, kind, (source.strip(), target.strip())))
    lines = [(kind, "\t".join(pair) + "\n") for _, kind, pair in sorted(placed)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "input.tsv").write_text("".join(x for _, x in lines), "utf-8", "surrogateescape")
    (folder / "noisy.tsv").write_text("".join(x for k, x in lines if k != "malformed"), "utf-8")

    files = f"--data={folder}/input.tsv", f"--output={folder}/kept.tsv", f"--held-out={test_set}"
    command = [sys.executable, "-m", "t2t_jax", "clean", "--source-lang=en", "--target-lang=de"]
    subprocess.run([*command, *files, f"--rejected={folder}/rejected.tsv"], check=True)

    with open(folder / "kept.tsv", encoding="utf-8", newline="\n") as file:
        kept = collections.deque(file)
    planted, removed = collections.Counter[str](), collections.Counter[str]()
    for kind, line in lines:
        planted[kind] += 1
        if kept and kept[0] == line:
            kept.popleft()
        else:
            removed[kind] += 1
    if kept:
        sys.exit(f"The kept pair {kept[0]!r} is not in the input.")
    for kind in ("clean", *noise.kinds()):
        print(f"{kind:28}{removed[kind] / planted[kind]:8.1%} of {planted[kind]:,} removed")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
