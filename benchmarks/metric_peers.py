"""Answers for unbabel-comet, bert-score and sentence-transformers, in their own environment.

`Peers` starts this file there. It imports nothing of ours, whose dependencies COMET's pins exclude.
"""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

PYTHON = Path(sys.prefix) / "metric-peers" / "bin" / "python"  # from `make .venv/.metric-peers`


class Peers:
    """Calls the functions below by name, in one process that keeps its models loaded."""

    def __init__(self) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([PYTHON, "-I", __file__], **pipes)

    def __call__(self, function: str, *arguments: object, **keywords: object) -> object:
        call = json.dumps([function, arguments, keywords], default=str)
        print(call, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def save_comet(folder: str, encoder: str, kind: str = "RegressionMetric", **settings) -> None:
    """Saves a COMET whose head and mixture of layers are random, as COMET's own training does."""
    import comet.models
    import pytorch_lightning
    import torch
    import yaml

    torch.manual_seed(0)
    model = getattr(comet.models, kind)(pretrained_model=encoder, **settings)
    for name, weight in model.named_parameters():
        if name.startswith("layerwise_attention"):
            weight.data += 0.1 * torch.randn_like(weight)
    trainer = pytorch_lightning.Trainer(logger=False, accelerator="cpu")
    trainer.strategy.connect(model)
    trainer.save_checkpoint(f"{folder}/checkpoints/model.ckpt", weights_only=True)
    Path(folder, "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams)))


@functools.cache
def _load(metric: str, model: str, layer: int | None = None):
    if metric == "comet":
        from comet import load_from_checkpoint

        return load_from_checkpoint(f"{model}/checkpoints/model.ckpt")
    if metric == "bertscore":
        from bert_score import BERTScorer

        return BERTScorer(model_type=model, num_layers=layer, device="cpu")
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model, device="cpu")


def comet(model, sources, translations, references, batch=16):
    sides = zip(sources, translations, references, strict=True)
    rows = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in sides]
    return _load("comet", model).predict(rows, batch, gpus=0, progress_bar=False).scores


def bertscore(model, sources, translations, references, batch=64):
    name, layer = model.split("#")
    scorer = _load("bertscore", name, int(layer))
    return scorer.score(translations, references, batch_size=batch)[2].tolist()


def similarity(model, sources, translations, references, batch=32):
    encode = functools.partial(_load("similarity", model).encode, normalize_embeddings=True)
    first, second = (encode(texts, batch_size=batch) for texts in (translations, references))
    return (first * second).sum(1).tolist()


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the libraries print
    for line in sys.stdin:
        function, arguments, keywords = json.loads(line)
        print(json.dumps(globals()[function](*arguments, **keywords)), file=answers, flush=True)
