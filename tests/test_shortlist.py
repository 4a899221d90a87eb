"""The shortlist of `--fast`, on a random model whose output bias stands in for a language."""

import numpy as np
import pytest

from t2t_jax import Translator
from t2t_jax.decoding import DecodeConfig
from t2t_jax.inference import engine
from t2t_jax.inference.paged import shortlist
from t2t_jax.inference.paged.search import PagedSearch
from tests.models import cpu_mesh, save_random_model, whole_model

DECODE = DecodeConfig(fast=True, extra_length=4, batch_size=8)


def search_of(folder, bias):
    spec, weights = whole_model(folder)
    ids = np.arange(spec.settings.model.vocab_size)
    return Translator(spec, weights | {"output_bias": bias(ids)}, cpu_mesh(1))._engine._paged


def tokens(found):
    return [list(best[0][0]) for best in found]


def language(ids):
    return np.where((ids % 5 == 0) | (ids < 4), 0, -40).astype(np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("model"), output_bias=True)


@pytest.fixture
def sources(monkeypatch):
    monkeypatch.setattr(shortlist, "FEWEST_SENTENCES", 20)
    monkeypatch.setattr(shortlist, "SMALLEST_VOCABULARY", 0)
    monkeypatch.setattr(shortlist, "_MOST_TAGS", 2)
    return [[*np.random.default_rng(n).choice([7, 11, 13], 1 + n % 5), 2] for n in range(20)]


@pytest.fixture
def searched(monkeypatch):
    """The vocabulary's size and the number of sentences, for each search."""
    calls, run = [], PagedSearch._run

    def noted(self, sentences, *others):
        calls.append((self.config.vocab_size, len(sentences)))
        run(self, sentences, *others)

    monkeypatch.setattr(PagedSearch, "_run", noted)
    return calls


@pytest.mark.parametrize("tied", [True, False])
def test_a_narrowed_model_is_one_that_gives_the_other_tokens_no_probability(tmp_path, tied):
    folder = save_random_model(tmp_path, output_bias=True, tie_embeddings=tied)
    whole = search_of(folder, lambda ids: np.where(ids % 3 == 2, 0, -1e9).astype(np.float32))
    ids = np.arange(2, whole.config.vocab_size, 3)
    sources, none = [[4, 9, 6, 2], [30, 2]], [[], []]
    expected = whole(sources, none, DECODE, 1)
    found = shortlist.narrowed(whole, ids)(sources, none, DECODE, 1)
    assert [ids[x].tolist() for x in tokens(found)] == tokens(expected)
    assert [x[0][1] for x in found] == pytest.approx([x[0][1] for x in expected], abs=1e-4)


def test_it_finds_the_language_and_keeps_forced_tokens(folder, sources, searched):
    whole, prefixes = search_of(folder, language), [[9, 17]] * 20
    found = shortlist.search_with_shortlist(whole, sources, prefixes, DECODE)
    ((size, count),) = searched
    assert size == whole.config.vocab_size // 2 and count == 20
    assert tokens(found) == tokens(whole(sources, prefixes, DECODE, 1))
    assert tokens(found)[2][:2] == [9, 17]


def test_a_model_that_uses_all_its_pieces_gets_no_shortlist(folder, sources, searched):
    whole = search_of(folder, lambda ids: np.zeros(len(ids), np.float32))
    shortlist.search_with_shortlist(whole, sources, [[]] * 20, DECODE)
    assert searched == [(whole.config.vocab_size, 20)]


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize(("missed", "passes"), [(0.009, True), (0.011, False)])
def test_both_halves_of_the_probes_count_in_the_trial(
    folder, sources, monkeypatch, half, missed, passes
):
    whole = search_of(folder, language)
    rating = -np.arange(whole.config.vocab_size, dtype=float)
    masses = np.zeros((2, len(rating)))
    masses[half, -1] = missed
    monkeypatch.setattr(shortlist, "_probe", lambda *_: (rating, [rating, rating], masses))
    assert (shortlist._choose(whole, sources, [[]] * 20) is not None) == passes


@pytest.mark.parametrize("side", ["source", "target"])
def test_one_line_with_another_tag_rules_it_out(folder, sources, searched, side):
    whole, tags = search_of(folder, language), [[7, 11]] * 19 + [[7, 13]]
    tagged = [tag + source for tag, source in zip(tags, sources, strict=True)]
    inputs = (tagged, [[]] * 20) if side == "source" else (sources, tags)
    shortlist.search_with_shortlist(whole, *inputs, DECODE)
    assert searched == [(whole.config.vocab_size, 20)]


def test_only_a_fast_beam_search_without_scores_asks_for_one(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(engine, "search_with_shortlist", lambda s, *x: asked.append(1) or s(*x, 1))
    translator = Translator(*whole_model(folder), cpu_mesh(1))
    translator.translate(["one"], extra_length=1)
    translator.translate(["one"], extra_length=1, fast=True, beam_size=1)
    translator.n_best(["one"], 1, extra_length=1, fast=True)
    assert not asked
    translator.translate(["one"], extra_length=1, fast=True)
    assert asked


def test_a_prefix_that_all_lines_have_is_no_tag(sources):
    assert not shortlist.begin_with_tags([[4, 5, 6, *source] for source in sources])
    assert not shortlist.begin_with_tags([[4]] * 20)


@pytest.mark.parity
def test_t5_translates_news_nearly_the_same_with_it(public_data, searched, monkeypatch):
    translator = Translator.load("google-t5/t5-small", mesh=cpu_mesh(1))
    news = (public_data / "wmt_news/newstest2013.en").read_text().split("\n")
    lines = [line for line in news if 30 < len(line) < 50][:40]
    options = {"fast": True, "prefix": "translate English to German: "}
    whole = translator.translate(lines, **options)
    monkeypatch.setattr(shortlist, "FEWEST_SENTENCES", 40)
    monkeypatch.setattr(shortlist, "_MOST_TAGS", 2)
    assert np.mean(np.array(translator.translate(lines, **options)) == whole) >= 0.85
    assert searched[1][0] < searched[0][0]
