"""The user's own Transformer, which `model.factory` names."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self, cast

from flax import nnx

from t2t_jax.errors import UserError, require
from t2t_jax.layers import Execution
from t2t_jax.layers.dropout import DropoutKey
from t2t_jax.model.config import TransformerConfig
from t2t_jax.model.outputs import DecoderOutput, EncoderOutput, Logits, Target
from t2t_jax.model.transformer import Transformer
from t2t_jax.plugins import import_named

# The modules that a stored model may import.
AllowImport = str | Collection[str] | None


class Factory(str):
    """The name of a factory, as one run or one loading of a model finds it.

    No two are equal, so that nothing compiled for a notebook's old definition serves a new one.
    """

    refusal = ""  # why its module may not be imported

    @classmethod
    def stored(cls, name: str, folder: object, allow_import: AllowImport) -> Self:
        """Returns a factory that a folder names, which works only if its module is allowed."""
        factory, module = cls(name), name.partition(":")[0]
        if not {module, name} & set(allowed_modules(allow_import)):
            factory.refusal = (
                f"The model in {folder} is built by {name}, and importing that runs its code. If "
                f'you trust it, pass --allow-import {module}, or allow_import="{module}" in Python.'
            )
        return factory

    @functools.cached_property
    def build(self) -> Callable[..., Any]:
        require(not self.refusal, self.refusal)
        return import_named("model.factory", self)

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, Factory) else super().__eq__(other)

    __hash__ = str.__hash__

    def __deepcopy__(self, memo: object) -> Self:
        return self


def allowed_modules(allow_import: AllowImport) -> list[str]:
    return [allow_import] if isinstance(allow_import, str) else list(allow_import or ())


def build_model(config: TransformerConfig, rngs: nnx.Rngs, execution: Execution) -> Transformer:
    """Makes the config's model with new weights, by its factory if it names one."""
    if not (name := config.factory):
        return Transformer(config, rngs=rngs, execution=execution)
    build = (name if isinstance(name, Factory) else Factory(name)).build
    try:
        inspect.signature(build.__init__ if inspect.isclass(build) else build).bind(
            *[None] * inspect.isclass(build), config, rngs=rngs, execution=execution
        )
    except TypeError as error:
        raise UserError(
            f"model.factory={name} must take (config, *, rngs, execution), as Transformer does: "
            f"{error}."
        ) from error
    model = build(config, rngs=rngs, execution=execution)
    _require_trainable(f"model.factory={name}", model)
    return model


def _require_trainable(label: str, model: Any) -> None:
    require(isinstance(model, Transformer), f"{label} must give a Transformer, not {model!r:.40}.")
    for path, value in nnx.to_flat_state(nnx.state(model)):
        require(
            isinstance(value, nnx.Param),
            f"{label} holds {'.'.join(map(str, path))}, which is not an nnx.Param. Modules may "
            "hold only parameters: compute constants in the call, and drop out by its dropout_key.",
        )
    for unused, used in (("features", "run_decoder"), ("output_table", "logits")):
        require(
            not overrides(model, unused) or overrides(model, "__call__"),
            f"{label} overrides {unused}, which the forward pass does not use. Override {used}.",
        )


def overrides(module: nnx.Module, name: str, base: type = Transformer) -> bool:
    """Tells whether the module has another `name` than its base class has."""
    return name in vars(module) or getattr(type(module), name, None) is not getattr(base, name)


def in_stages(model: Transformer) -> Transformer:
    """Returns a model whose three stages compute together what a call of `model` does."""
    return cast(Transformer, _ThroughCall(model)) if overrides(model, "__call__") else model


class _ThroughCall(NamedTuple):
    """Runs the whole of an overridden `__call__` as the second stage, and nothing as the third."""

    model: Transformer

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)

    def run_decoder(
        self,
        source: EncoderOutput,
        target: Target,
        segments: Target,
        dropout_key: DropoutKey = None,
    ) -> DecoderOutput:
        logits = self.model(
            source.tokens, target, source.segments, segments, dropout_key=dropout_key
        )
        return DecoderOutput(logits, segments, source)

    def output_layer(self, decoded: DecoderOutput) -> Logits:
        return decoded.features
