"""Random permutations that are independent of library versions, since resuming relies on them.

They match TensorFlow's stateless generator, which is Philox4x32-10 (Salmon et al. 2011).
"""

import numpy as np
from jaxtyping import Int, UInt64

Words = UInt64[np.ndarray, "*count"]  # 32 bits each, with room for a product

_WORD = 2**32 - 1
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_SEEDING_KEY = 0x3EC8F720, 0x02461E29


def permutation(size: int, seed: int, stream: int) -> Int[np.ndarray, " size"]:
    """Returns a permutation of range(size) that depends only on the seed and the stream."""
    words = [np.array((x >> shift) & _WORD, np.uint64) for x in (seed, stream) for shift in (0, 32)]
    key_0, key_1, *rest = philox(words, _SEEDING_KEY)
    counter = np.arange(-(-size // 4), dtype=np.uint64)
    noise = np.stack(philox([counter, 0 * counter, *rest], (int(key_0), int(key_1))), axis=1)
    return np.argsort(noise.ravel()[:size] % (2**31 - 1), kind="stable")


def philox(counter: list[Words], key: tuple[int, int]) -> list[Words]:
    """Returns the four random 32-bit words for a four-word counter and a key."""
    a, b, c, d = counter
    for number in range(10):
        keys = [(k + number * step) & _WORD for k, step in zip(key, _KEY_STEPS, strict=True)]
        left, right = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b = (right >> 32) ^ b ^ keys[0], right & _WORD
        c, d = (left >> 32) ^ d ^ keys[1], left & _WORD
    return [a, b, c, d]
