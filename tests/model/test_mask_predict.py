import numpy as np
import pytest

from t2t_jax import Translator, UserError
from tests.support.models import cpu_mesh, save_random_model, whole_model
from tests.support.paper import Paper, log_softmax

SENTENCES = ["seven", "twenty-one", "nine hundred five"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = save_random_model(tmp_path_factory.mktemp("nat"), autoregressive=False)
    spec, weights = whole_model(folder)
    # Mostly within a few tokens of the source's length, and now and then impossibly short.
    return spec, weights | {"length.difference.bias": -abs(np.arange(-128, 129, dtype="f4"))}


def by_the_paper(paper, tokenizer, source, length, rounds):
    words = length - 1
    tokens, log_probs = np.array([0] * words + [2]), np.zeros(words)
    for done in range(rounds):
        blanks = np.argsort(log_probs)[: words * (rounds - done) // rounds]
        tokens[blanks] = 0
        scores = log_softmax(paper.logits(source, tokens))
        scores[:, :3] = scores[words - 1, tokenizer.blank_ids] = -np.inf
        tokens[blanks], log_probs[blanks] = scores[blanks].argmax(1), scores[blanks].max(1)
    return log_probs.mean(), tokenizer.decode(tokens.tolist())


@pytest.mark.parametrize(("rounds", "mesh"), [(1, (1, 1, 1)), (4, (2, 2, 2))])
def test_the_likeliest_lengths_are_each_refined_and_then_ranked(stored, rounds, mesh):
    (settings, vocabulary), weights = stored
    paper, tokenizer = Paper(settings.model, weights), vocabulary.target
    found = Translator(*stored, cpu_mesh(*mesh)).n_best(SENTENCES, 2, beam_size=3, rounds=rounds)
    for source, translations in zip(tokenizer.encode(SENTENCES), found, strict=True):
        by_length = paper.length_log_probs(source)
        lengths = sorted((n for n in by_length if n >= 2), key=by_length.get)[-3:]
        tried = [by_the_paper(paper, tokenizer, source, n, rounds) for n in lengths]
        scores, texts = zip(*sorted(tried, reverse=True)[:2], strict=True)
        assert tuple(each.text for each in translations) == texts
        assert [each.score for each in translations] == pytest.approx(scores, abs=1e-4)


def test_a_pair_is_scored_by_its_length_and_the_first_round(stored):
    (settings, vocabulary), weights = stored
    paper = Paper(settings.model, weights)
    source, target = vocabulary.target.encode(["twenty-one", "einhundertzwei"])
    words = paper.token_log_probs(source, target, [0] * (len(target) - 1) + [2])[:-1]
    expected = paper.length_log_probs(source)[len(target)] + words.sum()
    scores = Translator(*stored, cpu_mesh()).score(["twenty-one"], ["einhundertzwei"])
    assert scores == pytest.approx([expected], abs=1e-4)


def test_what_needs_one_token_at_a_time_is_refused(stored):
    for options in ({"method": "sample"}, {"target_prefix": "ein"}):
        with pytest.raises(UserError, match="autoregressive=False, which cannot generate one"):
            Translator(*stored).translate(SENTENCES, **options)
    with pytest.raises(UserError, match="autoregressive=False, which cannot generate one"):
        Translator(*stored).attention("seven", "sieben")
    with pytest.raises(
        UserError, match=r"An ensemble does not go with model\.autoregressive=False"
    ):
        Translator(*stored, partners=[stored])


def test_rounds_are_refused_where_there_are_none(random_model):
    with pytest.raises(UserError, match="rounds is for a model that is not autoregressive"):
        Translator.load(random_model).translate(SENTENCES, rounds=3)
