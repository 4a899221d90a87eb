"""Shows what sentence splitting loses on a test set whose lines are joined into paragraphs.

python benchmarks/paragraphs.py google-t5/t5-small news.en news.de --prefix "translate ..."
"""

import argparse

import sacrebleu

from t2t_jax import Translator
from t2t_jax.data.corpora.formats import read_parallel

LINES = 5  # of a paragraph


def paragraphs(lines: list[str]) -> list[str]:
    return [" ".join(lines[i : i + LINES]) for i in range(0, len(lines), LINES)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "source", "reference"):
        parser.add_argument(name)
    parser.add_argument("--every", type=int, default=10, metavar="N", help="Nth paragraph")
    parser.add_argument("--prefix")
    options = parser.parse_args()
    sources, references = (
        [line for i, line in enumerate(side) if i // LINES % options.every == 0]
        for side in read_parallel([options.source, options.reference], "utf-8")
    )
    translator = Translator.load(options.model)

    def translate(lines: list[str], split: bool) -> list[str]:
        return translator.translate(lines, prefix=options.prefix, split_sentences=split)

    def report(name: str, found: list[str]) -> None:
        bleu = sacrebleu.corpus_bleu(found, [paragraphs(references)])
        print(f"{name}: BLEU {bleu.score:.2f}, {bleu.ratio:.1%} of the references' length")

    report("Line by line", paragraphs(translate(sources, False)))
    report("Paragraphs, split", translate(paragraphs(sources), True))
    report("Paragraphs, whole", translate(paragraphs(sources), False))


if __name__ == "__main__":
    main()
