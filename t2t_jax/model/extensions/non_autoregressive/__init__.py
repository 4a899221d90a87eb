"""A non-autoregressive decoder, which predicts the length and then all tokens at once.

It is trained and searched by mask-predict (Ghazvininejad et al. 2019).
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from t2t_jax.compatibility import Capability, Traits
from t2t_jax.layers.segments import most_sentences, sentence_lengths
from t2t_jax.model.by_position import by_position, of_token
from t2t_jax.model.decoder_kind import DecoderKind, TrainingInputs
from t2t_jax.model.extensions.non_autoregressive.length import REACH, LengthPredictor
from t2t_jax.model.extensions.non_autoregressive.masking import mask_at_random
from t2t_jax.model.extensions.non_autoregressive.search import search
from t2t_jax.model.outputs import DecoderOutput, EncoderDecoder, EncoderOutput, Target


class NonAutoregressive(LengthPredictor, DecoderKind):
    """Reads the target as it is, with `pad_id` for each masked token, and predicts those."""

    # Relative positions would leave the masked tokens of a sentence all alike.
    traits = Traits(
        Capability.FUSED_ATTENTION
        | Capability.FUSED_LOSS
        | Capability.EARLY_CAST
        | Capability.ATTENTION_WEIGHTS
        | Capability.DOT_PRODUCT
        | Capability.ENCODER_STATES
        | Capability.TWO_VOCABULARIES
        | Capability.TEACHER_FORCING
    )
    weight_prefix = "length"
    causal = False
    reads_padding = True
    search = staticmethod(search)

    @staticmethod
    def longest_target(source_length: int, extra_length: int) -> int:
        return source_length + REACH

    def inputs(self, target: Target, segments: Target, start_id: int) -> Target:
        return target

    def training_inputs(
        self, target: Target, segments: Target, pad_id: int, keys: Key[Array, " batch"]
    ) -> TrainingInputs:
        masked = mask_at_random(segments, keys)
        # On average half of a sentence's tokens are masked, with its end token counted.
        return TrainingInputs(jnp.where(masked, pad_id, target), masked, weight=2)

    def auxiliary_loss(self, decoded: DecoderOutput) -> Float[Array, ""]:
        """Returns the negative log-likelihood of the targets' lengths."""
        lengths = sentence_lengths(decoded.segments, most_sentences(decoded.segments))
        return -self.length_log_prob(decoded.source, lengths).sum()

    def token_log_probs(
        self, model: EncoderDecoder, source: EncoderOutput, target: Target, segments: Target
    ) -> Float[Array, "batch target_length"]:
        """Scores the words as the first round does. The end token's term is log P(length)."""
        lengths = segments.sum(1, keepdims=True)
        is_word = jnp.arange(target.shape[1]) < lengths - 1
        masked = jnp.where(is_word, model.config.pad_id, target)
        words = by_position(model, model.run_decoder(source, masked, segments), of_token, target)
        return jnp.where(is_word, words, self.length_log_prob(source, lengths))
