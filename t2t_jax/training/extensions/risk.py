"""Minimum-risk training (Shen et al. 2016): the expected error of the model's own samples."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, Key

from t2t_jax.data.rows import Batch
from t2t_jax.data.tokenizers.tokenizer import Tokenizer
from t2t_jax.decoding import sample
from t2t_jax.decoding.step import force_token
from t2t_jax.errors import require
from t2t_jax.layers import DecoderCache
from t2t_jax.layers.segments import Segments, most_sentences, sentence_lengths, sentence_sums
from t2t_jax.metrics.scorer import bleu_utility, chrf_utility
from t2t_jax.model import Transformer, get_weights, with_weights
from t2t_jax.model.lora import merged
from t2t_jax.model.outputs import EncoderOutput, by_position, of_token
from t2t_jax.model.transformer import cached_step
from t2t_jax.parallel.sharding import by_rows, on_each_device
from t2t_jax.storage.model_folder import ModelSpec
from t2t_jax.training.config import TrainConfig
from t2t_jax.training.loss import LossSums
from t2t_jax.training.step import Figures, StepContext

STRETCH = 1.5  # a sample ends at this many times its reference's length, so that all of them fit


class Samples(NamedTuple):
    tokens: Int[Array, "rows samples length"]
    segments: Int[Array, "rows samples length"]


class _Cursor(NamedTuple):
    """Where each sample wrote its last token."""

    cache: DecoderCache
    sentence: Int[Array, "rows samples"]
    position: Int[Array, "rows samples"]


def sample_rows(
    model: Transformer,
    source: EncoderOutput,
    references: Segments,
    keys: Key[Array, " rows"],
    tokenizer: Tokenizer,
    count: int,
    temperature: float,
) -> Samples:
    """Draws `count` samples of each row, translating its sentences one after the other."""
    config, eos_id = model.config, tokenizer.eos_id
    capacity = int(STRETCH * references.shape[1])
    caps = (STRETCH * sentence_lengths(references, most_sentences(references))).astype(int)
    banned = tokenizer.banned(config.vocab_size)

    def step(
        cursor: _Cursor, tokens: Array, parents: Array, slot: Array
    ) -> tuple[Float[Array, "rows samples vocab"], _Cursor]:
        anew = tokens == eos_id
        sentence, position = cursor.sentence + anew, jnp.where(anew, 0, cursor.position + 1)
        cache = cursor.cache._replace(ancestors=cursor.cache.ancestors & ~anew[:, :, None])
        tokens = jnp.where(anew, config.start_id, tokens)
        log_probs, cache = cached_step(model, source, sentence, cache, tokens, parents, position)

        cap = jnp.take_along_axis(caps, sentence - 1, axis=1, mode="fill", fill_value=0)
        forced = jnp.select([cap == 0, position + 1 >= cap], [config.pad_id, eos_id], -1)
        allowed = jnp.where(forced[:, :, None] < 0, jnp.where(banned, -jnp.inf, log_probs), 0)
        return force_token(forced, allowed), _Cursor(cache, sentence, position)

    zeros = jnp.zeros((len(references), count), int)
    start = _Cursor(
        model.decoder.init_cache(source.for_decoder, capacity=capacity, beams=count), zeros, zeros
    )
    tokens = sample(
        step,
        start,
        caps.sum(1),
        keys,
        capacity=capacity,
        start_id=eos_id,
        eos_id=config.pad_id,  # a row ends after its last sentence
        num_samples=count,
        temperature=temperature,
    ).tokens
    sentence = 1 + (tokens == eos_id).cumsum(-1) - (tokens == eos_id)
    return Samples(tokens, jnp.where(sentence <= references.max(1)[:, None, None], sentence, 0))


BySample = Float[Array, "rows samples sentences"]


class MinimumRisk:
    """A sentence's risk is the sum over its distinct samples y of Q(y) (1 - score(y) / 100).

    Q is P^sharpness, normalised over those samples. Each sentence counts as often as its
    reference has tokens. There is no dropout, so that P is the model that drew them.
    """

    def __init__(self, config: TrainConfig, spec: ModelSpec, mesh: Mesh) -> None:
        settings, vocabulary = spec
        require(
            not vocabulary.target.marks_language,
            "train.objective=risk cannot ask this model for a target language. Unset it.",
        )
        self._config, self._mesh, self._tokenizer = config, mesh, vocabulary.target
        self._utility = (
            bleu_utility(settings.target_lang, settings.score)
            if config.risk_metric == "bleu"
            else chrf_utility()
        )

    def __call__(
        self, model: Transformer, batch: Batch, context: StepContext
    ) -> tuple[LossSums, Figures]:
        source = model.run_encoder(batch.source, batch.source_segments)
        lengths = sentence_lengths(batch.target_segments, most_sentences(batch.target_segments))
        samples = self.draw(model, source, batch, context)
        errors, repeated = self._judge(samples, batch)
        log_probs, sizes = _sentence_log_probs(model, source, samples, lengths.shape[1])

        q = jax.nn.softmax(self._config.risk_sharpness * log_probs, axis=1, where=~repeated)
        risk = (q * errors).sum(1)
        nll = -log_probs.sum(1) / jnp.maximum(sizes.sum(1), 1)
        return LossSums(*((x * lengths).sum(dtype=jnp.float32) for x in (risk, nll, 1))), {}

    def draw(
        self, model: Transformer, source: EncoderOutput, batch: Batch, context: StepContext
    ) -> Samples:
        weights, source = jax.lax.stop_gradient((merged(get_weights(model)), source))
        return sample_rows(
            with_weights(model.config, weights),  # without fused kernels, which have no cache
            source,
            batch.target_segments,
            context.sampling_keys,
            self._tokenizer,
            self._config.risk_samples,
            self._config.risk_temperature,
        )

    def _judge(self, samples: Samples, batch: Batch) -> tuple[BySample, Bool[Array, "..."]]:
        """Scores the samples as text, for which each device hands its own rows to its host."""

        def local_rows(samples: Samples, batch: Batch) -> tuple[Array, Array]:
            shape = (*samples.tokens.shape[:2], most_sentences(batch.target_segments))
            results = jax.ShapeDtypeStruct(shape, "float32"), jax.ShapeDtypeStruct(shape, bool)
            on_host = functools.partial(self._errors_and_repeats, shape)
            return jax.pure_callback(on_host, results, samples, batch)

        rows = by_rows(self._mesh).spec
        return on_each_device(local_rows, self._mesh, rows, rows)(samples, batch)

    def _errors_and_repeats(
        self, shape: tuple[int, ...], samples: Samples, batch: Batch
    ) -> tuple[np.ndarray, np.ndarray]:
        (tokens, segments), batch = jax.tree.map(np.asarray, (samples, batch))
        decode = self._tokenizer.decode
        errors, repeated = np.zeros(shape, np.float32), np.zeros(shape, bool)
        for row, number in np.ndindex(shape[0], batch.target_segments.max()):
            if ids := _sentence(batch.target[row], batch.target_segments[row], number):
                reference = decode(ids)
                drawn = [
                    _sentence(*y, number) for y in zip(tokens[row], segments[row], strict=True)
                ]
                scores = {y: self._utility(decode(y), reference) for y in set(drawn)}
                errors[row, :, number] = [1 - scores[y] / 100 for y in drawn]
                repeated[row, :, number] = [y in drawn[:k] for k, y in enumerate(drawn)]
        return errors, repeated


def _sentence(
    tokens: Int[np.ndarray, " length"], segments: Int[np.ndarray, " length"], index: int
) -> tuple[int, ...]:
    return tuple(tokens[segments == index + 1].tolist())


def _sentence_log_probs(
    model: Transformer, source: EncoderOutput, samples: Samples, sentences: int
) -> tuple[BySample, Int[Array, "rows samples sentences"]]:
    """Returns log P and the length of each sampled sentence."""
    rows, count, length = samples.tokens.shape
    tokens, segments = (x.reshape(rows * count, length) for x in samples)
    decoded = model.run_decoder(source.repeated(count), tokens, segments)
    log_probs = by_position(model, decoded, of_token, tokens)
    sums = sentence_sums(log_probs, segments, sentences), sentence_lengths(segments, sentences)
    return sums[0].reshape(rows, count, -1), sums[1].reshape(rows, count, -1)
