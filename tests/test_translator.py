import math

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st

from t2t_jax import Translator, UserError
from t2t_jax.data import numbers
from t2t_jax.inference import programs
from t2t_jax.inference.pieces import cut
from t2t_jax.storage.model_folder import load_model
from tests.models import cpu_mesh, one_device
from tests.paper import Paper

SENTENCES = [numbers.english(n) for n in (7, 21, 777_777, 100, 13, 450, 999_999, 5, 64, 1001, 8)]


@pytest.fixture(scope="module")
def stored(random_model):
    return load_model(epath.Path(random_model))


@pytest.fixture(scope="module")
def translator(stored):
    return Translator(*stored, one_device())


def test_a_translation_does_not_depend_on_neighbours_order_or_batch_size(translator):
    together = translator.translate(SENTENCES)
    assert len(set(together)) > 5
    assert translator.translate(SENTENCES[::-1]) == together[::-1]
    assert translator.translate(SENTENCES, batch_size=1) == together


@pytest.mark.parametrize("mesh", [(8, 1, 1), (1, 8, 1), (2, 2, 2)])
def test_every_mesh_gives_the_same_also_with_fewer_sentences_than_devices(stored, translator, mesh):
    sharded, few = Translator(*stored, cpu_mesh(*mesh)), SENTENCES[3:6]
    assert sharded.translate(few) == translator.translate(few)
    assert sharded.perplexity(few, few) == pytest.approx(translator.perplexity(few, few), rel=1e-5)


def test_greedy_translation_and_its_cap_follow_the_paper(stored, translator):
    paper, tokenizer = Paper(stored[0].settings.model, stored[1]), translator.vocabulary.target
    sentences, expected = SENTENCES[3:6], []
    for source in tokenizer.encode(sentences):
        target = []
        while len(target) < len(source) + 5 and target[-1:] != [2]:
            target.append(2 + int(paper.logits(source, [*target, 0])[-1, 2:].argmax()))
        expected.append(tokenizer.decode(target))
    assert translator.translate(sentences, beam_size=1) == expected


def test_perplexity_counts_every_token_once(stored, translator):
    paper, encode = Paper(stored[0].settings.model, stored[1]), translator.vocabulary.target.encode
    pairs = list(zip(encode(SENTENCES), encode(SENTENCES[::-1]), strict=True))
    expected = math.exp(paper.loss(pairs, 0) / sum(len(target) for _, target in pairs))
    assert translator.perplexity(SENTENCES, SENTENCES[::-1]) == pytest.approx(expected, rel=1e-4)


def test_lengths_that_vary_cause_no_compilation(translator):
    translator.translate(["one", "two"])
    compiled = programs.search._cache_size()
    translator.translate(["one two three", "four", "five six", "one"], batch_size=64)
    assert programs.search._cache_size() == compiled


def test_blank_lines_stay_blank_and_long_ones_go_in_pieces(translator, caplog):
    parts = [f"{sentence}." for sentence in SENTENCES[3:6]] * 4
    lines = translator.translate(["", "seven", " \t", " ".join(parts), "x" * 500])
    assert [bool(line) for line in lines] == [False, True, False, True, True]
    assert lines[3] == " ".join(translator.translate(parts))
    assert "2 long line(s) in pieces" in caplog.text
    assert translator.translate([]) == []


@given(st.text("ab ,.。", max_size=80), st.integers(1, 20))
def test_pieces_fit_and_lose_nothing(line, limit):
    pieces = list(cut(line, lambda text: len(text) <= limit))
    assert all(0 < len(piece) <= limit for piece in pieces)
    assert "".join(pieces).replace(" ", "") == line.replace(" ", "")


@pytest.mark.parametrize("beam_size", [1, 4])
def test_a_model_that_wants_to_say_nothing_still_says_something(stored, beam_size):
    description, weights = stored
    table = weights["embedding.table"].copy()
    table[description.vocabulary.target.blank_ids, 0] = 9
    bias = "decoder.layers.0.feed_forward_residual.norm.bias"
    silent = weights | {"embedding.table": table, bias: 9 * np.eye(16, dtype=np.float32)[0]}
    translator = Translator(description, silent, one_device())
    assert all(translator.translate(SENTENCES[3:6], beam_size=beam_size))


def test_the_prefix_goes_before_each_line_that_has_text(translator):
    with_prefix = translator.translate(["one", "", "two"], prefix="twenty-")
    assert with_prefix == translator.translate(["twenty-one", "", "twenty-two"])


@pytest.mark.parametrize(
    ("sentences", "options", "message"),
    [("one", {}, "not a string"), (["one"], {"beam_size": 0}, "beam_size is 0")],
)
def test_misuse_is_refused(translator, sentences, options, message):
    with pytest.raises(UserError, match=message):
        translator.translate(sentences, **options)
