"""How often greedy search gives the same text here and in another toolkit.

    python benchmarks/agreement.py google-t5/t5-small news.en --every 10 --prefix "translate ..."
    python benchmarks/agreement.py runs/mine test.en --export marian ctranslate2

Without `--export`, the model is one of Hugging Face's, and is compared with transformers.
"""

import argparse
import operator
import tempfile

import ctranslate2
from sentencepiece import SentencePieceProcessor
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from t2t_jax import Translator, cli
from t2t_jax.data.corpora.text import read_sentences

EXTRA_LENGTH = 50  # our cap, which the others get too


def in_transformers(folder: str, lines: list[str]) -> list[str]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model, found = AutoModelForSeq2SeqLM.from_pretrained(folder).eval(), []
    for start in range(0, len(lines), 32):
        batch = tokenizer(lines[start : start + 32], padding=True, return_tensors="pt")
        caps = (batch["attention_mask"].sum(1) + EXTRA_LENGTH).tolist()
        output = model.generate(**batch, num_beams=1, max_length=1 + max(caps))
        found += [ids[1 : 1 + cap] for ids, cap in zip(output.tolist(), caps, strict=True)]
    return tokenizer.batch_decode(found, skip_special_tokens=True)


def in_ctranslate2(folder: str, lines: list[str]) -> list[str]:
    source, target = (SentencePieceProcessor(f"{folder}/{x}.spm") for x in ("source", "target"))
    pieces = source.encode(lines, out_type=str)
    results = ctranslate2.Translator(folder).translate_batch(pieces, beam_size=1, max_batch_size=32)
    return [
        target.decode_pieces(result.hypotheses[0][: len(sentence) + 1 + EXTRA_LENGTH])
        for sentence, result in zip(pieces, results, strict=True)
    ]


def main() -> None:
    peers = {"marian": in_transformers, "ctranslate2": in_ctranslate2}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth line")
    parser.add_argument("--prefix", default="")
    parser.add_argument("--export", nargs="+", choices=peers, default=[])
    options = parser.parse_args()
    lines = list(read_sentences(options.source, "utf-8"))[:: options.every]
    lines = sorted((options.prefix + line for line in lines), key=len)
    ours = Translator.load(options.model).translate(
        lines, prefix="", beam_size=1, extra_length=EXTRA_LENGTH, max_source_length=512
    )

    def report(name: str, theirs: list[str]) -> None:
        same = sum(map(operator.eq, ours, theirs))
        print(f"{name}: {same} of {len(lines)} lines are the same ({same / len(lines):.1%})")

    if not options.export:
        report("transformers", in_transformers(options.model, lines))
    for name in options.export:
        with tempfile.TemporaryDirectory() as folder:
            cli.main(["export", "--model", options.model, "--format", name, "--output", folder])
            report(name, peers[name](folder, lines))


if __name__ == "__main__":
    main()
