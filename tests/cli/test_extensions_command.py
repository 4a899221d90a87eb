"""The later techniques through the real command: resuming, and the model folder."""

import pytest

from t2t_jax import Translator
from t2t_jax.cli import main
from tests.support.models import one_device
from tests.support.runs import Run, refusal

SHORT = {"train.steps": 6, "data.valid": ""}
SWITCHES = {
    "copy, window, scheduled sampling, guided attention": {
        "model.copy": True,
        "model.attention_window": 3,
        "train.scheduled_sampling": 0.5,
        "train.guided_attention": 1,
    },
    "rotary, adaptive depth, weighted, noise": {
        "model.positions": "rotary",
        "model.adaptive_depth": True,
        "model.cross_attention": "weighted",
        "model.num_encoder_layers": 2,
        "train.input_noise": 0.2,
    },
    "non-autoregressive": {"model.autoregressive": False, "model.attention_scores": "additive"},
    "risk": {"train.objective": "risk", "train.risk_samples": 2, "train.risk_metric": "chrf"},
}


@pytest.mark.pods
@pytest.mark.parametrize("name", SWITCHES)
def test_a_resumed_run_ends_in_the_same_model_which_translates(tmp_path, random_model, name):
    changes = SHORT | SWITCHES[name] | {"train.init_from": random_model if name == "risk" else ""}
    run = Run(tmp_path)
    main(run.arguments(changes))
    losses, weights = run.losses(), run.weights()
    (last,) = (path for path in (run.workdir / "checkpoints").iterdir() if path.name.endswith("6"))
    last.rename(tmp_path / "lost")
    main(run.arguments(changes))
    assert (run.losses(), run.weights()) == (losses, weights)

    assert ("mean_depth" in run.metrics()[-1]) == ("model.adaptive_depth" in changes)

    translator = Translator.load(run.workdir, mesh=one_device())
    assert translator.translate(["seven"])[0]
    for key, value in SWITCHES[name].items():
        if key.startswith("model."):
            assert getattr(translator.settings.model, key.removeprefix("model.")) == value


def test_a_switch_that_the_start_lacks_is_not_dropped_in_silence(tmp_path, random_model):
    changes = {"train.init_from": random_model, "model.copy": True}
    assert "model.copy is True, but train.init_from" in refusal(*Run(tmp_path).arguments(changes))
