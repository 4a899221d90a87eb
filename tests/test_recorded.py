"""Each kind of model keeps its weights' names, its loss curve and its translations.

`python -m tests.test_recorded` records the kinds that are new. It leaves the others as they are.
"""

import json
import tempfile
from pathlib import Path

import pytest

from t2t_jax import Translator
from t2t_jax.parallel.sharding import put_rows
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.translation import TranslationTrainer
from tests.support.models import (
    ADDITIVE_WEIGHTED,
    ROTARY_ADAPTIVE_PARALLEL,
    T5_OPTIONS,
    one_device,
    random_batch,
    save_random_model,
    whole_model,
)

RECORD = Path(__file__).parent / "recorded" / "models.json"
SENTENCES = ["seven", "nine hundred twenty-one"]
DROPOUT = {"attention_dropout": 0.1, "activation_dropout": 0.1}
KINDS = {
    "paper": ({}, {}),
    "learned, untied": ({"positions": "learned", "tie_embeddings": False} | DROPOUT, {}),
    "t5": (T5_OPTIONS | {"output_bias": True}, {}),
    "copy, window": (
        {"copy": True, "attention_window": 2},
        {"scheduled_sampling": 0.5, "guided_attention": 1.0},
    ),
    "non-autoregressive": ({"autoregressive": False}, {}),
    "rotary, adaptive depth, parallel": (ROTARY_ADAPTIVE_PARALLEL, {"input_noise": 0.2}),
    "additive, weighted": (ADDITIVE_WEIGHTED, {}),
    "mbart": ({"positions": "mbart", "pre_norm": True, "max_positions": 64}, {}),
    "fairseq, adafactor": ({"positions": "fairseq"}, {"optimizer": "adafactor"}),
    "risk": ({}, {"objective": "risk", "risk_samples": 2, "risk_metric": "chrf"}),
}


def behaviour(kind, folder):
    changes, switches = KINDS[kind]
    spec, weights = whole_model(save_random_model(folder, **changes))
    mesh, config = one_device(), TrainConfig(warmup_steps=2, learning_rate=0.01, **switches)
    trainer = TranslationTrainer(spec.settings.model, config, mesh, 0, 16, spec)
    state, losses = trainer.initial_state(), []
    for step in range(6):
        state = trainer.step(state, put_rows(random_batch(step), mesh, 6))
        losses.append(float(state.tally.sums.loss))
    found = {"weights": {name: list(x.shape) for name, x in weights.items()}, "losses": losses}
    if "objective" not in switches:
        translator = Translator.load(folder, mesh=mesh)
        best = [x for line in translator.n_best(SENTENCES, 2) for x in line]
        found["translations"] = [x.text for x in best]
        found["scores"] = [x.score for x in best] + translator.score(SENTENCES, ["sieben", "neun"])
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_of_model_computes_what_it_did(kind, tmp_path):
    then, now = json.loads(RECORD.read_text())[kind], behaviour(kind, tmp_path)
    assert now.keys() == then.keys()
    for key, value in then.items():
        assert now[key] == (
            pytest.approx(value, rel=2e-4) if key in ("losses", "scores") else value
        )


if __name__ == "__main__":
    recorded = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for name in KINDS.keys() - recorded.keys():
        with tempfile.TemporaryDirectory() as scratch:
            recorded[name] = behaviour(name, scratch)
    kinds = (
        f'"{name}": {{\n' + ",\n".join(f'  "{k}": {json.dumps(x)}' for k, x in kept.items()) + "\n}"
        for name, kept in sorted(recorded.items())
    )
    RECORD.write_text("{\n" + ",\n".join(kinds) + "\n}\n")
