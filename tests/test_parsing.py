import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

EXAMPLE = Path(__file__).parents[1] / "examples" / "parsing"
trees = SimpleNamespace(**runpy.run_path(EXAMPLE / "trees.py"))

SYMBOLS = ["S", "s", "NP", "np", "XX", "XX", "xx", "7"]
TREEBANK = """( (S (NP-SBJ-1 (DT The) (NN cat))
     (VP (VBD gave) (PRT (RP up)) (S (NP (-NONE- *-1))))
     (. .)))

(ROOT (NP (NP (NNS Cats)) (PRN (: :))))
"""


def example(*arguments):
    return subprocess.run([sys.executable, EXAMPLE, *arguments], capture_output=True, text=True)


def test_from_a_treebank_to_a_corpus_and_from_broken_output_to_trees_and_f1(tmp_path):
    gold, predicted = tmp_path / "gold.ptb", tmp_path / "predicted"
    gold.write_text(TREEBANK, "utf-8-sig", newline="\r\n")
    example("linearise", tmp_path / "data" / "dev", gold)
    assert (tmp_path / "data/dev.words").read_text() == "The cat gave up .\nCats :\n"
    assert (tmp_path / "data/dev.tree").read_text().splitlines() == [
        "S NP XX XX np VP XX PRT XX prt vp XX s",
        "NP NP XX np PRN XX prn np",
    ]

    predicted.write_text("S NP XX np XX VP XX ADVP XX advp XX vp s\nNP XX pp\n")
    assert example("show", predicted, tmp_path / "data/dev.words").stdout.splitlines() == [
        "(ROOT (S (NP (XX The)) (XX cat) (VP (XX gave) (ADVP (XX up)) (XX .))))",
        "(ROOT (NP (XX Cats) (XX :)))",
    ]
    # Right: S, VP whatever its full stop, ADVP for PRT, and one of the two NPs over "Cats".
    assert example("score", predicted, gold).stdout == (
        "F1 72.73, precision 80.00, recall 66.67. 1 of 2 trees needed repair.\n"
    )
    assert "has 2 lines, for 4 sentences" in example("score", predicted, gold, gold).stderr


@settings(max_examples=300)
@given(st.lists(st.sampled_from(SYMBOLS), max_size=14), st.integers(1, 6))
def test_any_output_becomes_a_tree_over_all_words_which_repair_leaves_alone(symbols, count):
    words = [f"w{n}" for n in range(count)]
    repaired = trees.repair(symbols, count)
    (tree,) = trees.read_trees(trees.bracketed(repaired, words))
    assert (tree.words, tree.symbols) == (words, repaired)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(S (NN a))\n(S (NN b)\n(S (NN c))", "line 2: this tree lacks a closing bracket"),
        ("(S (NN a)))", r"line 1: found '\)'"),
        ("\nplain words", "line 2: found 'plain words'"),
        ("(S (NN two words))", "found 'two words"),
        ("(S (-NONE- *))", "no words"),
    ],
)
def test_a_damaged_treebank_is_refused_by_line(text, message):
    with pytest.raises(ValueError, match=message):
        list(trees.read_trees(text))
