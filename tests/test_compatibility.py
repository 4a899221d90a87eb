import dataclasses
import re
import typing
from pathlib import Path

import pytest

import t2t_jax
from t2t_jax import UserError
from t2t_jax.compatibility import Capability, check_compatible, needing
from t2t_jax.layers.depth import Depth
from t2t_jax.layers.options import LayerKeywords, LayerOptions
from t2t_jax.layers.patterns import AttentionPattern
from t2t_jax.layers.positions import PositionalEncoding
from t2t_jax.model.decoder_kind import DecoderKind
from t2t_jax.model.head import OutputHead
from t2t_jax.model.memory import MemorySource

SOURCE = Path(t2t_jax.__file__).parent


@pytest.mark.parametrize(
    "interface",
    [PositionalEncoding, AttentionPattern, OutputHead, DecoderKind, Depth, MemorySource],
)
def test_a_new_part_is_refused_until_it_says_what_it_supports(interface):
    part = type("New", (interface,), {})
    for capability in Capability:
        with pytest.raises(UserError, match=r"A use does not go with a new part, which cannot \w"):
            check_compatible({"a new part": part.traits, "A use": needing(capability)})


@pytest.mark.parametrize(
    ("own", "words"),
    [
        ("model/extensions/non_autoregressive", r"utoregressive|mask.predict|\brounds\b"),
        ("model/extensions/copying.py", r"[Pp]ointer|copying\b|\.copy\b(?!\()|copy: bool"),
    ],
)
def test_an_extension_is_named_in_at_most_three_other_files(own, words):
    files = {str(path.relative_to(SOURCE)): path.read_text() for path in SOURCE.rglob("*.py")}
    naming = [name for name, text in files.items() if re.search(words, text)]
    assert any(name.startswith(own) for name in naming)
    assert len([name for name in naming if not name.startswith(own)]) <= 3


def test_the_stacks_keywords_are_typed_as_their_options_are():
    fields = {field.name: field.type for field in dataclasses.fields(LayerOptions)}
    assert typing.get_type_hints(LayerKeywords) == fields
