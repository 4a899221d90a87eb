"""Checks that all that a config asks for goes together, before any long work starts."""

import dataclasses

from t2t_jax.compatibility import Capability, Traits, check_compatible, needing
from t2t_jax.errors import require
from t2t_jax.experiment.config import Config
from t2t_jax.model.support import model_traits
from t2t_jax.training.objective import objective_traits


def check_config(config: Config, imports: bool = True) -> None:
    """Refuses a config whose parts do not go together.

    Without `imports` it leaves out any `model.factory`, which may exist only where the job runs.
    """
    data, train, method = config.data, config.train, config.decode.method
    settings = [
        ("data.joint_vocab=False", not data.joint_vocab, Capability.TWO_VOCABULARIES),
        ("data.source_vocab", data.source_vocab, Capability.TWO_VOCABULARIES),
        (f"decode.method={method}", method != "beam", Capability.STEPWISE),
    ]
    uses: dict[str, Traits] = {label: needing(needs) for label, on, needs in settings if on}
    model = config.model if imports else dataclasses.replace(config.model, factory="")
    check_compatible(uses | objective_traits(train) | model_traits(model))
    for key, tunes in (
        ("train.objective=risk", train.objective == "risk"),
        ("train.lora_rank", train.lora_rank),
        ("data.extend_vocab", data.extend_vocab),
    ):
        message = f"{key} fine-tunes a trained model. Name one in train.init_from."
        require(train.init_from or not tunes, message)
    targets = {entry.target_lang for entry in data.entries("train")}
    require(
        train.objective != "risk" or len(targets) < 2 or config.score.tokenize != "auto",
        "train.objective=risk scores all target languages with one tokeniser. Set score.tokenize.",
    )
    for key, on in (
        ("train.patience", train.patience),
        ('train.final_weights="best"', train.final_weights == "best"),
        ("train.metric", train.metric),
    ):
        require(data.entries("valid") or not on, f"{key} needs a validation set. Name data.valid.")
