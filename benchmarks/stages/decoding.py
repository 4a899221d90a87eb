"""Times search with the model of the train stage, beside other toolkits on its exports.

Every system is timed from text to text, and tokens are those of its own translations.
"""

import importlib.util
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import sacrebleu

from benchmarks.stages.figures import Figures
from benchmarks.stages.processes import apart
from benchmarks.stages.workload import LONGEST, Workload, one_device
from t2t_jax import Translator
from t2t_jax.storage.model_folder import Description

# It takes the sentences, the beam size and the batch size.
Translate = Callable[[list[str], int, int | None], list[str]]

TABLE, OURS = "Decoding", "t2t-jax"
EXTRA_LENGTH, LENGTH_PENALTY = 50, 0.6


def run(work: Workload, figures: Figures) -> None:
    for system in SYSTEMS:
        if system == "CTranslate2" and not importlib.util.find_spec("ctranslate2"):
            figures.add("Not run", system=system, reason="It is not installed.")
            continue
        with figures.attempt(system), apart() as process:
            process.submit(measure, system, work, figures).result()

    best = {}
    for row in sorted(figures.read()[TABLE], key=lambda row: row["tokens_per_second"]):
        best[row["beam"], row["system"]] = row
    for (beam, _), row in sorted(best.items()):
        speed_up = best[beam, OURS]["tokens_per_second"] / row["tokens_per_second"]
        figures.add("Each at its best batch size", **row, t2t_jax_is_faster_by=speed_up)


def measure(system: str, work: Workload, figures: Figures) -> None:
    if not (translate := SYSTEMS[system](work)):
        figures.add("Not run", system=system, reason="It finds no GPU that it can use.")
        return
    tokenizer = Description.load(work.workdir.model).vocabulary.target
    pairs = zip(*work.validation_set(), strict=True)
    pairs = [pair for pair in pairs if len(tokenizer.encode([pair[0]])[0]) <= LONGEST]
    batches = [*[None] * (system == OURS), *work.size([1024, 256, 32], [8])]
    settings = list(itertools.product((4, 1), batches))

    def sides(batch: int | None) -> list[list[str]]:
        """Repeats the set, so that the batches that are partly empty count for little."""
        count = work.size(min(16 * (batch or 256), 4096), 16)
        return [[pairs[i % len(pairs)][side] for i in range(count)] for side in (0, 1)]

    if system == OURS:  # it compiles for every shape, and can do so side by side
        with ThreadPoolExecutor() as threads:
            for beam, batch in settings:
                threads.submit(translate, sides(batch)[0], beam, batch)
    for beam, batch in settings:
        (sources, references), rounds = sides(batch), []
        with figures.attempt(f"{system}, beam {beam}, batch {batch}"):
            translate(sources if system == OURS else sources[:batch], beam, batch)
            while len(rounds) < 3 and sum(rounds) < 3:
                start = time.perf_counter()
                lines = translate(sources, beam, batch)
                rounds.append(time.perf_counter() - start)
            figures.add(
                TABLE,
                system=system,
                beam=beam,
                batch=batch or "default",
                sentences=len(sources),
                tokens_per_second=sum(map(len, tokenizer.encode(lines)))
                / statistics.median(rounds),
                BLEU=sacrebleu.corpus_bleu(lines, [references]).score,
            )


def ours(work: Workload) -> Translate:
    translator = Translator.load(work.workdir.model, mesh=one_device())
    return lambda lines, beam, batch: translator.translate(lines, beam_size=beam, batch_size=batch)


def hugging_face(work: Workload) -> Translate | None:
    import torch
    from transformers import AutoTokenizer, MarianMTModel

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not work.smoke:
        return None
    folder = exported(work, "marian")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = MarianMTModel.from_pretrained(folder).to(device, torch.bfloat16).eval()

    def translate(lines: list[str], beam: int, batch: int | None) -> list[str]:
        ids = tokenizer(lines)["input_ids"]
        order, found = sorted(range(len(lines)), key=lambda i: len(ids[i])), {}
        search = {"length_penalty": LENGTH_PENALTY, "early_stopping": True} if beam > 1 else {}
        for start in range(0, len(order), batch):
            rows = order[start : start + batch]
            inputs = tokenizer.pad({"input_ids": [ids[i] for i in rows]}, return_tensors="pt")
            cap = 1 + len(ids[rows[-1]]) + EXTRA_LENGTH
            output = model.generate(**inputs.to(device), num_beams=beam, max_length=cap, **search)
            texts = tokenizer.batch_decode(output.tolist(), skip_special_tokens=True)
            found |= zip(rows, texts, strict=True)
        return [found[i] for i in range(len(lines))]

    return translate


def ctranslate(work: Workload) -> Translate | None:
    import ctranslate2
    from sentencepiece import SentencePieceProcessor

    if not (work.smoke or ctranslate2.get_cuda_device_count()):
        return None
    folder = exported(work, "ctranslate2")
    tokenizer = SentencePieceProcessor(f"{folder}/source.spm")  # both sides have the same
    device, dtype = work.size(("cuda", "bfloat16"), ("cpu", "float32"))
    translator = ctranslate2.Translator(folder, device, compute_type=dtype)

    def translate(lines: list[str], beam: int, batch: int | None) -> list[str]:
        results = translator.translate_batch(
            tokenizer.encode(lines, out_type=str),
            max_batch_size=batch,
            beam_size=beam,
            length_penalty=LENGTH_PENALTY,
            max_decoding_length=LONGEST + EXTRA_LENGTH,
        )
        return [tokenizer.decode_pieces(result.hypotheses[0]) for result in results]

    return translate


def exported(work: Workload, format_name: str) -> str:
    folder = str(work.scratch / format_name)
    command = ["export", "--model", str(work.workdir.model), "--format", format_name]
    subprocess.run([sys.executable, "-m", "t2t_jax", *command, "--output", folder], check=True)
    return folder


SYSTEMS = {OURS: ours, "transformers": hugging_face, "CTranslate2": ctranslate}
