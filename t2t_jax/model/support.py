"""What a whole model supports, which is what each of its parts does, the user's own included."""

import dataclasses

from flax import nnx

from t2t_jax.compatibility import Capability, Traits, check_compatible, needing
from t2t_jax.errors import require
from t2t_jax.layers import Embedding, Encoder, MultiHeadAttention, scaled_dot_product_attention
from t2t_jax.model.config import Architecture, TransformerConfig, labelled_traits
from t2t_jax.model.factory import overrides
from t2t_jax.model.head import OutputHead
from t2t_jax.model.transformer import Transformer
from t2t_jax.model.weights import abstract_model

# These take no shortcut around the user's code.
_ALWAYS = (
    Capability.STEPWISE
    | Capability.POSITION_BIAS
    | Capability.POSITIONS_IN_ATTENTION
    | Capability.DOT_PRODUCT
    | Capability.TWO_VOCABULARIES
    | Capability.TEACHER_FORCING
)
# Only the user can know these, and says so in the model's `supports`.
_DECLARED = {
    "cache": Capability.CACHE,
    "fused_attention": Capability.FUSED_ATTENTION,
    "attention_weights": Capability.ATTENTION_WEIGHTS,
}


def model_traits(config: Architecture) -> dict[str, Traits]:
    """Returns the traits of each part, by the setting that chooses it. It imports any factory."""
    traits = labelled_traits(config, "model.")
    if config.factory:
        if not isinstance(config, TransformerConfig):  # its vocabulary is not known yet
            config = TransformerConfig(**dataclasses.asdict(config))
        label = f"model.factory={config.factory}"
        traits[label] = _own_traits(label, abstract_model(config))
        check_compatible(traits)
    return traits


def obstacles(config: Architecture, needs: Capability) -> list[str]:
    """Returns the settings whose parts lack some of these capabilities."""
    return [label for label, part in model_traits(config).items() if needs not in part.supports]


def supports(config: Architecture, needs: Capability) -> bool:
    return not obstacles(config, needs)


def require_support(config: Architecture, needs: Capability, use: str) -> None:
    """Refuses a `use` of the model, such as "Sampling", that needs what a part lacks."""
    check_compatible({use: needing(needs)} | model_traits(config))


def _own_traits(label: str, model: Transformer) -> Traits:
    declared = getattr(model, "supports", ())
    supported = _ALWAYS
    for word in [declared] if isinstance(declared, str) else declared:
        require(
            word in _DECLARED, f"{label} supports {word!r}; choose from {', '.join(_DECLARED)}."
        )
        supported |= _DECLARED[word]
    for _, part in nnx.iter_modules(model):
        require(
            not isinstance(part, MultiHeadAttention)
            or Capability.DOT_PRODUCT in part.traits.supports
            or part.attend is scaled_dot_product_attention,
            f"{label} replaces `attend`, to which {type(part).__name__} gives no queries and keys. "
            "Unset model.attention_scores, or replace the whole module.",
        )
    if overrides(model, "__call__"):
        require(
            not supported & (Capability.CACHE | Capability.ATTENTION_WEIGHTS),
            f"{label} overrides __call__, which neither the cache nor attention_weights goes "
            "through. Take them out of its `supports`, or override another method.",
        )
    elif _has_the_papers_output_layer(model):
        supported |= Capability.FUSED_LOSS
    if not overrides(model, "encode") and not overrides(model.encoder, "__call__", Encoder):
        supported |= Capability.ENCODER_STATES
    choices = " or ".join(f'"{word}"' for word in _DECLARED)
    return Traits(supported, advice=f"A model of your own may list {choices} in its `supports`.")


def _has_the_papers_output_layer(model: Transformer) -> bool:
    return (
        not overrides(model.head, "__call__", OutputHead)
        and not overrides(model, "output_layer")
        and not overrides(model, "logits")
        and not overrides(model.output_embedding or model.embedding, "logits", Embedding)
    )
