"""Makes the sub-layers of an encoder or decoder layer from its options."""

from flax import nnx

from t2t_jax.layers.attention import MultiHeadAttention
from t2t_jax.layers.execution import Execution
from t2t_jax.layers.feed_forward import FeedForward
from t2t_jax.layers.options import LayerOptions, attention_class, attention_pattern
from t2t_jax.layers.residual import LayerNorm, Residual


def make_attention(
    options: LayerOptions, execution: Execution, rngs: nnx.Rngs
) -> MultiHeadAttention:
    return attention_class(options)(
        options.d_model,
        options.num_heads,
        d_k=options.d_k,
        d_v=options.d_v,
        dropout=options.attention_dropout,
        use_bias=options.use_bias,
        scaled=options.scaled_attention,
        attend=attention_pattern(options).attention_function(execution.attend),
        rngs=rngs,
    )


def make_feed_forward(options: LayerOptions, execution: Execution, rngs: nnx.Rngs) -> FeedForward:
    return FeedForward(
        options.d_model,
        options.d_ff,
        activation=options.activation,
        gated=options.gated_activation,
        dropout=options.activation_dropout,
        use_bias=options.use_bias,
        execution=execution,
        rngs=rngs,
    )


def make_residual(options: LayerOptions, execution: Execution) -> Residual:
    norm = make_norm(options, execution)
    return Residual(norm, dropout=options.dropout, pre_norm=options.pre_norm)


def make_norm(options: LayerOptions, execution: Execution) -> LayerNorm:
    centred = options.norm == "layer"
    return LayerNorm(
        options.d_model,
        options.norm_epsilon,
        centred=centred,
        use_bias=centred and options.use_bias,
        norm=execution.norm,
    )
