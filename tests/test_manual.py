"""The manual's programs run, and its links lead somewhere."""

import re
import shutil
import sys
import types
from pathlib import Path

import pytest

import t2t_jax
from tests.support.runs import SMALL

ROOT = Path(__file__).parents[1]
TRAINING, LIBRARY = (ROOT / "docs/own_model.md").read_text().split("## The layers as a library")


def run_blocks(text, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", mine := types.ModuleType("mine"))
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert len(blocks) >= 4
    for block in blocks:
        exec(block, vars(mine))


def test_the_library_examples_run(tmp_path, monkeypatch, random_model):
    shutil.copytree(random_model, tmp_path / "runs" / "demo")
    monkeypatch.chdir(tmp_path)
    run_blocks(LIBRARY, monkeypatch)


@pytest.mark.pods
def test_the_training_examples_run(tmp_path, monkeypatch):
    def briefly(*arguments, overrides, train=t2t_jax.train):
        train(*arguments, overrides=SMALL | {"data.valid": ""} | overrides)

    monkeypatch.setattr(t2t_jax, "train", briefly)
    monkeypatch.chdir(tmp_path)
    run_blocks(TRAINING, monkeypatch)


def test_each_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            headings = (
                re.findall(r"^#+ (.*)", target.read_text(), re.M)
                if anchor and target.exists()
                else []
            )
            anchors = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
            if not target.exists() or (anchor and anchors.count(anchor) != 1):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
