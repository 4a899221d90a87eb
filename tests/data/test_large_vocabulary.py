"""A vocabulary whose ids do not fit in 16 bits."""

import jax
import numpy as np
import pytest
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from t2t_jax import Translator
from t2t_jax.cli import main
from t2t_jax.data.corpora import numbers
from t2t_jax.parallel.sharding import tree_shardings
from tests.support.models import cpu_mesh, one_device
from tests.support.preparing import prepare_data, stored_pairs, stored_rows
from tests.support.runs import Run


def enlarged(model, size, path):
    """The vocabulary with unused pieces in front of its own, whose ids are then the highest."""
    proto = ModelProto.FromString((model / "vocab.model").read_bytes())
    own = [ModelProto.SentencePiece.FromString(x.SerializeToString()) for x in proto.pieces[3:]]
    del proto.pieces[3:]
    for number in range(size - 3 - len(own)):
        proto.pieces.add(piece=f"#{number}", score=-1e6)
    proto.pieces.extend(own)
    path.write_bytes(proto.SerializeToString())
    return path


def test_its_ids_survive_preparation(tmp_path, random_model):
    Run(tmp_path)
    vocab = enlarged(random_model, 256_000, tmp_path / "large.model")
    vocabulary, mixture = prepare_data(
        tmp_path, train=str(tmp_path / "train.tsv"), vocab=str(vocab)
    )
    assert stored_rows(mixture).max() > 255_000
    expected = [(numbers.english(n), numbers.german(n)) for n in range(0, 900, 3)]
    assert sorted(stored_pairs(vocabulary, mixture)) == sorted(expected)


@pytest.mark.pods
def test_a_table_split_along_its_rows_trains_and_searches_as_a_whole_one(tmp_path, random_model):
    changes = {"data.vocab": enlarged(random_model, 256_000, tmp_path / "large.model")}
    changes |= {"train.steps": 4, "train.batch_tokens": 64, "data.row_length": 32, "data.valid": ""}
    runs = []
    for name, mesh in (("whole", {}), ("split", {"mesh.fsdp": 2, "mesh.tensor": 2})):
        (tmp_path / name).mkdir()
        runs.append(run := Run(tmp_path / name))
        main(run.arguments(changes | mesh)) if mesh else run.train(changes)
    np.testing.assert_allclose(runs[0].losses(), runs[1].losses(), rtol=1e-4)

    mesh = cpu_mesh(fsdp=2, tensor=2)
    table = jax.ShapeDtypeStruct((256_000, 16), "float32")
    (sharding,) = tree_shardings({"embedding.table": table}, mesh).values()
    assert sharding.shard_shape(table.shape) == (128_000, 8)
    whole, split = (
        Translator.load(runs[1].workdir, mesh=x).n_best(["seven"], 2, beam_size=2)[0]
        for x in (one_device(), mesh)
    )
    assert [x.text for x in whole] == [x.text for x in split]
    np.testing.assert_allclose([x.score for x in whole], [x.score for x in split], rtol=1e-4)
