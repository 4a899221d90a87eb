import io

import pytest
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st

from t2t_jax import UserError
from t2t_jax.data.corpora.text import clean
from t2t_jax.data.tokenizers.sentence_pieces import SentencePieceTokenizer
from tests.support.models import number_tokenizer

TOKENIZER = number_tokenizer()


@given(st.text(st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"], exclude_characters="▁")))
@example("你好，世界！（真的？）…… ½ ﬁ 🙂 a  b\tc")
def test_any_text_survives_the_round_trip(text):
    (ids,) = TOKENIZER.encode([clean(text)])
    assert TOKENIZER.decode(ids) == clean(text)
    assert TOKENIZER.unk_id not in ids


@pytest.mark.parametrize("separator", ["\n", "\r", "\x85", "\u2028"])
def test_byte_pieces_never_split_a_line(separator):
    assert TOKENIZER.decode(TOKENIZER.encode([f"a{separator}b"])[0]) == "a b"


@pytest.mark.parametrize("ids", [{}, {"unk_id": 0, "eos_id": 1, "bos_id": -1, "pad_id": 3}])
def test_special_ids_are_distinct_and_the_vocabularys_own(ids):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b c"]), model_writer=model, vocab_size=7, minloglevel=2, **ids
    )
    tokenizer = SentencePieceTokenizer(model.getvalue())
    found = (tokenizer.unk_id, tokenizer.eos_id, tokenizer.pad_id, tokenizer.size)
    assert found == ((0, 1, 3, 7) if ids else (0, 2, 7, 8))


def test_too_small_a_vocabulary_says_what_is_needed():
    with pytest.raises(UserError, match=r"vocab_size is 100, but this corpus needs 2\d\d"):
        number_tokenizer(100)
