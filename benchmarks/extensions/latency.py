"""BLEU, and the time for one sentence alone, of an autoregressive model and one that is not.

python benchmarks/extensions/latency.py AUTOREGRESSIVE OTHER SOURCE REFERENCE
"""

import statistics
import sys
import time

import sacrebleu

from t2t_jax import Translator
from t2t_jax.data.corpora.formats import read_parallel

TIMED = 100  # the first sentences


def main(stepwise: str, at_once: str, *files: str) -> None:
    sources, references = read_parallel(files, "utf-8")
    first, second = Translator.load(stepwise), Translator.load(at_once)
    searches = [
        ("autoregressive", first, {"beam_size": 1}),
        ("autoregressive", first, {"beam_size": 4}),
        ("mask-predict", second, {"beam_size": 1, "rounds": 1}),
        ("mask-predict", second, {"beam_size": 1, "rounds": 4}),
        ("mask-predict", second, {"beam_size": 4, "rounds": 10}),
    ]
    times: list[list[float]] = [[] for _ in searches]
    for sentence in sources[:TIMED] * 2:  # the first time round compiles
        for (_, translator, options), own in zip(searches, times, strict=True):
            start = time.perf_counter()
            translator.translate([sentence], **options)
            own.append(time.perf_counter() - start)
    medians = [statistics.median(own[len(own) // 2 :]) for own in times]
    for (name, translator, options), median in zip(searches, medians, strict=True):
        bleu = sacrebleu.corpus_bleu(translator.translate(sources, **options), [references]).score
        print(
            f"{name} {options}: BLEU {bleu:.2f}, {1e3 * median:.1f} ms, x{median / medians[0]:.2f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
