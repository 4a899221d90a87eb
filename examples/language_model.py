"""A decoder alone, as a language model of lines like "abcd=dcba." It completes them by beam search.

python examples/language_model.py [STEPS]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

from t2t_jax.decoding import Hypotheses, beam_search
from t2t_jax.layers import Decoder, DecoderCache
from t2t_jax.training import output_loss, warmup_schedule

ALPHABET, WORD, BEAMS = "=.abcdefgh", 5, 3
EQUALS, END = 0, 1


def lines(seed: int, count: int) -> np.ndarray:
    words = np.random.default_rng(seed).integers(2, len(ALPHABET), (count, WORD))
    return np.c_[words, np.full(count, EQUALS), words[:, ::-1], np.full(count, END)]


@jax.jit
def complete(model: Decoder, words: jax.Array) -> Hypotheses:
    def step(
        cache: DecoderCache, tokens: jax.Array, parents: jax.Array, position: jax.Array
    ) -> tuple[jax.Array, DecoderCache]:
        output, cache = model.extend_beams(tokens, cache, parents)
        return jax.nn.log_softmax(model.logits(output)), cache

    # The prompt's last token, "=", is the first that search feeds in.
    cache = model.init_cache(capacity=WORD + 8, beams=BEAMS, batch_size=len(words))
    _, cache = model.extend(words, cache)
    most = jnp.full(len(words), 8)
    return beam_search(step, cache, most, capacity=8, start_id=EQUALS, eos_id=END, beam_size=BEAMS)


def main(steps: int = 600) -> float:
    sizes = {"vocab_size": len(ALPHABET), "d_model": 32, "d_ff": 64, "num_heads": 2}
    model = Decoder(2, cross_attention=False, pre_norm=True, rngs=nnx.Rngs(0), **sizes)
    optimizer = optax.adam(warmup_schedule(0.01, warmup_steps=50))

    # A model is a pytree, so plain JAX and optax serve.
    @jax.jit
    def train_step(
        model: Decoder, state: optax.OptState, tokens: jax.Array
    ) -> tuple[Decoder, optax.OptState]:
        def loss(model: Decoder) -> jax.Array:
            inputs, targets = tokens[:, :-1], tokens[:, 1:]
            counted = jnp.ones_like(targets, bool)
            sums = output_loss(model(inputs), model.embedding.table[...], targets, counted)
            return sums.loss / sums.tokens

        updates, state = optimizer.update(jax.grad(loss)(model), state)
        return optax.apply_updates(model, updates), state

    state = optimizer.init(model)
    for step in range(1, steps + 1):
        model, state = train_step(model, state, lines(step, 32))

    test = lines(0, 200)
    tokens, lengths, _ = jax.device_get(complete(model, test[:, :WORD]))
    found = [[*line[: WORD + 1], *tokens[i, 0, : lengths[i, 0]]] for i, line in enumerate(test)]
    right = float(np.mean([a == b for a, b in zip(found, test.tolist(), strict=True)]))
    print(*("".join(ALPHABET[token] for token in line) for line in found[:3]), sep="\n")
    print(f"Completed exactly: {right:.1%}")
    return right


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
