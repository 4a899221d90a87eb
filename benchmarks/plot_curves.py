"""Plots a run's curves: python benchmarks/plot_curves.py WORKDIR PICTURE.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

PANELS = {
    "Perplexity": {"perplexity": "training, with dropout", "valid_perplexity": "validation"},
    "BLEU": {"valid_bleu": "validation, greedy"},
}


def plot(workdir: str, picture: str) -> None:
    lines = [json.loads(line) for line in Path(workdir, "metrics.jsonl").read_text().splitlines()]
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), layout="constrained", sharex=True)
    for panel, (title, curves) in zip(panels, PANELS.items(), strict=True):
        for key, label in curves.items():
            steps = [line["step"] for line in lines if key in line]
            values = [line[key] for line in lines if key in line]
            panel.plot(steps, values, "C1o-" if key.startswith("valid") else "C0-", label=label)
        panel.set(title=title, xlabel="step", yscale="log" if title == "Perplexity" else "linear")
        panel.grid(alpha=0.3)
        panel.legend()
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    plot(*sys.argv[1:])
