import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

EXAMPLE = Path(__file__).parents[2] / "examples" / "parsing"
trees = SimpleNamespace(**runpy.run_path(EXAMPLE / "trees.py"))

PARTS = ["Sopen", "Sclose", "NPopen", "NPclose", "XXopen", "XXclose", "w0", "w1", "w2", "NP"]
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
    example("linearise", gold, "--corpus", tmp_path / "data" / "dev")
    assert (tmp_path / "data/dev.words").read_text() == "The cat gave up .\nCats :\n"
    assert (tmp_path / "data/dev.tree").read_text().splitlines() == [
        "Sopen NPopen The cat NPclose VPopen gave PRTopen up PRTclose VPclose . Sclose",
        "NPopen NPopen Cats NPclose PRNopen : PRNclose NPclose",
    ]

    predicted.write_text(
        "Sopen NPopen The NPclose cat VPopen gave ADVPopen up ADVPclose . VPclose Sclose\n"
        "NPopen Cats PPclose\n"
    )
    assert example("show", predicted, tmp_path / "data/dev.words").stdout.splitlines() == [
        "(ROOT (S (NP (XX The)) (XX cat) (VP (XX gave) (ADVP (XX up)) (XX .))))",
        "(ROOT (NP (XX Cats) (XX :)))",
    ]
    # Right: S, VP whatever its full stop, ADVP for PRT, and one of the two NPs over "Cats".
    assert example("score", predicted, gold).stdout == (
        "F1 72.73, precision 80.00, recall 66.67. 1 of 2 trees needed repair.\n"
    )
    assert "has 2 lines, for 4 sentences" in example("score", predicted, gold, gold).stderr
    assert "has no brackets" in example("score", tmp_path / "data/dev.words", gold).stderr


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PARTS), max_size=14), st.integers(1, 6))
def test_any_output_becomes_a_tree_over_all_words_which_repair_leaves_alone(line, count):
    words = [f"w{n}" for n in range(count)]
    repaired = trees.repair(trees.from_line(line, words), count)
    (tree,) = trees.read_trees(trees.bracketed(repaired, words))
    assert (tree.words, tree.symbols) == (words, repaired)
    assert trees.from_line(trees.to_line(tree), words) == repaired


@pytest.mark.parametrize("start", ["a c", "a a b c", "a x c", "b c", "a b c x y"])
def test_a_wrong_word_does_not_shift_the_brackets_after_it(start):
    line = f"NPopen {start} NPclose VPopen d e VPclose".split()
    assert " ".join(trees.from_line(line, list("abcde"))) == "NP XX XX XX np VP XX XX vp"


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
