"""Parsing as translation (section 6.3): what comes before and after the ordinary commands."""

import argparse
import sys
from pathlib import Path

from trees import Tree, bracketed, brackets, read_trees, repair


def linearise(corpus: str, treebank: list[str]) -> None:
    """Writes CORPUS.words and CORPUS.tree, which t2t-jax reads as the corpus CORPUS."""
    trees = _read_treebank(treebank)
    Path(corpus).parent.mkdir(parents=True, exist_ok=True)
    sides = {"words": [t.words for t in trees], "tree": [t.symbols for t in trees]}
    for side, lines in sides.items():
        Path(f"{corpus}.{side}").write_text("".join(" ".join(x) + "\n" for x in lines), "utf-8")
    print(f"Wrote {len(trees):,} trees to {corpus}.words and {corpus}.tree", file=sys.stderr)


def show(predicted: str, words: str) -> None:
    """Prints the model's output, repaired, as bracketed trees over the words that it was given."""
    sentences = _read_lines(words)
    for symbols, sentence in zip(_read_lines(predicted, len(sentences)), sentences, strict=True):
        print(bracketed(repair(symbols, len(sentence)), sentence))


def score(predicted: str, treebank: list[str]) -> None:
    """Prints the labelled bracket F1 of the model's output, once that is repaired."""
    trees = _read_treebank(treebank)
    right = proposed = wanted = repairs = 0
    for symbols, tree in zip(_read_lines(predicted, len(trees)), trees, strict=True):
        repaired = repair(symbols, len(tree.words))
        ours, gold = brackets(repaired, tree.tags), brackets(tree.symbols, tree.tags)
        right += (ours & gold).total()
        proposed, wanted = proposed + ours.total(), wanted + gold.total()
        repairs += repaired != symbols
    print(
        f"F1 {200 * right / max(proposed + wanted, 1):.2f}, "
        f"precision {100 * right / max(proposed, 1):.2f}, "
        f"recall {100 * right / max(wanted, 1):.2f}. "
        f"{repairs:,} of {len(trees):,} trees needed repair."
    )


def _read(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig")
    except UnicodeError:
        sys.exit(f"Error: {path} is not UTF-8 text. Save it as that.")


def _read_lines(path: str, expected: int | None = None) -> list[list[str]]:
    lines = _read(path).removesuffix("\n").split("\n")
    if expected not in (None, len(lines)):
        sys.exit(f"Error: {path} has {len(lines)} lines, for {expected} sentences.")
    return [[word for word in line.split(" ") if word] for line in lines]


def _read_treebank(paths: list[str]) -> list[Tree]:
    trees: list[Tree] = []
    for path in paths:
        try:
            trees += read_trees(_read(path))
        except ValueError as error:
            sys.exit(f"Error: {path}, {error}.")
    if not trees:
        sys.exit(f"Error: there is no tree in {', '.join(paths)}.")
    return trees


def main() -> None:
    parser = argparse.ArgumentParser("python examples/parsing", description=__doc__)
    commands = parser.add_subparsers(required=True)
    for run, first in ((linearise, "corpus"), (show, "predicted"), (score, "predicted")):
        command = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        command.add_argument(first)
        if run is show:
            command.add_argument("words")
        else:
            command.add_argument("treebank", nargs="+", help="files of bracketed trees")
    arguments = vars(parser.parse_args())
    try:
        arguments.pop("run")(**arguments)
    except OSError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
