"""Frozen weights, LoRA, Adafactor, and a vocabulary that grows."""

import json
import shutil

import jax
import numpy as np
import pytest
from etils import epath

from t2t_jax import Translator, UserError
from t2t_jax.cli import main
from t2t_jax.data.corpora import numbers
from t2t_jax.model.lora import merged
from t2t_jax.parallel.sharding import put_rows
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.translation import TranslationTrainer
from tests.support.models import (
    checkpoint_weights,
    cpu_mesh,
    one_device,
    random_batch,
    random_weights,
    small_config,
    whole_model,
)
from tests.support.runs import Run, refusal, write

MODEL = small_config(layers=2, dropout=0.0)


def started(mesh, model=MODEL, **config):
    trainer = TranslationTrainer(
        model, TrainConfig(warmup_steps=1, learning_rate=0.01, **config), mesh, 0, 16
    )
    weights = random_weights(model)
    state = trainer.initial_state(weights)
    return trainer, trainer.with_frozen(state, trainer.initial_frozen(weights))


def gradients(trainer, weights, frozen=None):
    batch = put_rows(random_batch(0, 8), trainer.mesh, 8)
    return jax.device_get(jax.jit(trainer.gradients)(weights, batch, 0, frozen)[0])


@pytest.mark.parametrize(
    ("mesh", "options"),
    [({"fsdp": 2, "data": 2}, {"micro_batches": 2}), ({"tensor": 2}, {"scan_layers": True})],
    ids=str,
)
def test_an_adapters_gradient_follows_from_its_merged_kernels_by_the_chain_rule(mesh, options):
    trainer, state = started(cpu_mesh(**mesh), lora_rank=2, remat=True, **options)
    generator = np.random.default_rng(0)
    adapters = {
        n: 0.3 * generator.normal(size=x.shape).astype("f") for n, x in state.weights.items()
    }
    assert len(adapters) == 2 * 2 * (6 + 10)
    found = gradients(trainer, adapters, state.frozen)
    assert found.keys() == adapters.keys()
    whole = gradients(started(cpu_mesh())[0], merged(random_weights(MODEL) | adapters))
    for layer in (name.removesuffix(".lora_a") for name in adapters if name.endswith("_a")):
        a, b, d_kernel = (
            adapters[f"{layer}.lora_a"],
            adapters[f"{layer}.lora_b"],
            whole[f"{layer}.kernel"],
        )
        np.testing.assert_allclose(found[f"{layer}.lora_a"], d_kernel @ b.T, atol=2e-4)
        np.testing.assert_allclose(found[f"{layer}.lora_b"], a.T @ d_kernel, atol=2e-4)


def test_frozen_weights_stay_and_have_no_state():
    model = small_config(dtype="bfloat16")
    trainer, state = started(
        cpu_mesh(fsdp=2), model, freeze=["encoder.*", "*.table"], weight_decay=0.1
    )
    before = jax.device_get(state.frozen | state.weights)
    state = trainer.step(state, put_rows(random_batch(0), trainer.mesh, 6))
    moved = {
        name for name, x in (state.frozen | state.weights).items() if (x != before[name]).any()
    }
    assert moved == {name for name in before if name.startswith("decoder.")}
    assert state.optimizer[1].mu.keys() == moved
    assert state.frozen["embedding.table"].dtype == "bfloat16"


def test_adafactors_first_step_is_the_papers_and_its_state_is_factored():
    model = small_config(d_model=128, d_ff=256, dropout=0.0)
    trainer, state = started(cpu_mesh(fsdp=2, tensor=2), model, optimizer="adafactor")
    name = "encoder.layers.0.feed_forward.inner.kernel"
    before, gradient = np.array(state.weights[name]), gradients(trainer, state.weights)[name]
    state = trainer.step(state, put_rows(random_batch(0, 8), trainer.mesh, 8))
    squares = np.square(gradient.astype("float64")) + 1e-24
    update = gradient / np.sqrt(np.outer(squares.sum(1), squares.sum(0)) / squares.sum())
    update /= max(1, np.sqrt(np.mean(update**2)))
    np.testing.assert_allclose(state.weights[name], before - 0.01 * update, atol=1e-4)
    sizes = [sum(x.size for x in jax.tree.leaves(t)) for t in (state.optimizer, state.weights)]
    assert sizes[0] < sizes[1] / 10


@pytest.mark.pods
def test_a_lora_run_resumes_without_its_start_and_ends_in_a_plain_model(unbroken, tmp_path):
    start = shutil.copytree(unbroken.workdir / "model", tmp_path / "start")
    changes = {"train.init_from": start, "train.lora_rank": 2, "train.freeze": "encoder.*"}
    runs = []
    for name, steps in (("whole", 8), ("resumed", 4)):
        (tmp_path / name).mkdir()
        runs.append(Run(tmp_path / name))
        runs[-1].train(changes | {"train.steps": steps})
    before = whole_model(start)[1]
    shutil.rmtree(start)
    whole, run = runs
    run.train(changes | {"train.steps": 8})
    assert run.losses() == whole.losses()
    assert run.weights() == whole.weights()

    after, checkpoints = whole_model(run.workdir)[1], epath.Path(run.workdir / "checkpoints")
    assert after.keys() == before.keys()
    for name, weight in after.items():
        is_adapted = name.startswith("decoder.") and name.endswith("kernel")
        change = weight - before[name]
        assert (
            np.linalg.matrix_rank(change, 1e-6) if is_adapted else change.any()
        ) == 2 * is_adapted
    saved = json.loads((checkpoints / "8/notes/metadata").read_text())["checksums"]
    assert all(".lora_" in name for name in saved["weights"])
    assert not any("kernel" in name for name in saved["training"])
    perplexity = Translator.load(run.workdir, mesh=one_device()).perplexity(
        *zip(*((numbers.english(n), numbers.german(n)) for n in (1, 22, 34)), strict=True)
    )
    assert perplexity == pytest.approx(run.metrics()[-1]["valid_perplexity"], rel=1e-4)

    assert "lora_rank was 2, is now 3" in refusal(*run.arguments(changes | {"train.lora_rank": 3}))
    (checkpoints / "frozen.safetensors").unlink()
    assert "frozen.safetensors is missing" in refusal(*run.arguments(changes))
    with pytest.raises(UserError, match=r"frozen\.safetensors is missing"):
        checkpoint_weights(checkpoints, 8)


@pytest.mark.pods
def test_a_bilingual_model_gains_a_language_and_keeps_its_rows(unbroken, tmp_path):
    run = Run(tmp_path)
    french = write(tmp_path / "french.tsv", ["one\tun", "two\tdeux"])
    train = json.dumps([str(tmp_path / "train.tsv"), {"corpus": french, "target_lang": "fr"}])
    changes = {"train.init_from": unbroken.workdir, "data.extend_vocab": True, "data.train": train}
    changes |= {
        "data.valid": "",
        "train.steps": 1,
        "train.freeze": "*.table",
        "data.symbols": "<BT>",
    }
    run.train(changes)
    (old, before), (new, after) = whole_model(unbroken.workdir), whole_model(run.workdir)
    assert new.vocabulary.source.pieces == [
        *old.vocabulary.source.pieces,
        "<BT>",
        ">>de<<",
        ">>fr<<",
    ]
    np.testing.assert_array_equal(after["embedding.table"][:-3], before["embedding.table"])
    assert np.linalg.matrix_rank(after["embedding.table"][-3:]) == 3
    assert [x.prefix for x in new.settings.directions] == [">>de<< ", ">>fr<< "]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train.freeze": "encoder"}, "matches no weight. Did you mean encoder.*?"),
        ({"train.freeze": "*"}, "leaves nothing to train"),
        ({"train.freeze": "[1]"}, "freeze must list patterns"),
        ({"train.lora_rank": 4}, "Name one in train.init_from"),
        ({"data.extend_vocab": True}, "Name one in train.init_from"),
        ({"train.optimizer": "sgd"}, "optimizer is 'sgd'"),
    ],
)
def test_a_wrong_adaptation_is_refused(changes, message):
    options = [f"--config.{key}={value}" for key, value in changes.items()]
    assert message in refusal("plan", "--config=demo", *options)


def test_a_plan_needs_nothing_but_a_models_config(tmp_path, capsys):
    sizes = {"layers": 24, "attention_heads": 16, "ffn_dim": 8192}
    nllb = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    nllb |= {"model_type": "m2m_100", "d_model": 2048, "vocab_size": 256_206}
    nllb |= {
        "activation_function": "relu",
        "scale_embedding": True,
        "max_position_embeddings": 1024,
    }
    nllb |= {"dropout": 0.1, "attention_dropout": 0.1, "activation_dropout": 0.0}
    nllb |= {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
    (tmp_path / "config.json").write_text(json.dumps(nllb))
    main(["plan", "--config=lora", f"--config.train.init_from={tmp_path}", "--devices=1", "--json"])
    plan = json.loads(capsys.readouterr().out)
    attention, inner, norm = 4 * 2049 * 2048, 2049 * 8192 + 8193 * 2048, 2 * 2048
    layers = 24 * (3 * attention + 2 * inner + 5 * norm)
    assert plan["parameters"] == layers + 256_206 * 2048 + 2 * norm == 3_344_863_232
    assert plan["trained_parameters"] == 24 * 8 * (12 * 4096 + 4 * 10_240)
    assert plan["memory_per_device"] == 4 * plan["parameters"] + 16 * plan["trained_parameters"]
