"""A long `translate` job that is stopped goes on where it was."""

import gzip
import os

import pytest
from etils import epath

from t2t_jax import Translator, UserError
from t2t_jax.cli import main
from t2t_jax.data.corpora import numbers
from t2t_jax.files import write_whole
from t2t_jax.inference import streaming
from tests.support.runs import write


@pytest.fixture
def job(random_model, tmp_path, monkeypatch):
    """Runs the command until `stop_after` chunks are done, and returns the lines it translated."""
    monkeypatch.setattr(streaming, "_CHUNK_BATCHES", 1)
    write(tmp_path / "in.txt", map(numbers.english, range(10)))
    translate = Translator._translate

    def run(output, *options, stop_after=None):
        chunks = []

        def counted(self, lines, *arguments, **more):
            if lines and len(chunks) == stop_after:
                raise KeyboardInterrupt
            chunks.extend([lines] if lines else [])
            return translate(self, lines, *arguments, **more)

        files = f"--input={tmp_path / 'in.txt'}", f"--output={tmp_path / output}"
        with monkeypatch.context() as patch:
            patch.setattr(Translator, "_translate", counted)
            try:
                main(["translate", f"--model={random_model}", *files, "--batch-size=4", *options])
            except SystemExit as stop:
                assert (stop.code, stop_after is None) == (130, False)
        return sum(map(len, chunks))

    return run


def test_it_translates_only_the_rest_and_writes_the_same_file(job, tmp_path):
    assert job("whole.txt", "--n-best=2") == 10
    assert job("out.txt.gz", "--n-best=2", stop_after=1) == 4
    assert job("out.txt.gz", "--n-best=2", stop_after=1) == 4
    assert not (tmp_path / "out.txt.gz").exists()
    assert job("out.txt.gz", "--n-best=2") == 2
    written = gzip.decompress((tmp_path / "out.txt.gz").read_bytes())
    assert written == (tmp_path / "whole.txt").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"in.txt", "whole.txt", "out.txt.gz"}


@pytest.mark.parametrize("change", ["input", "--prefix=say ", "--weight-dtype=bfloat16"])
def test_another_job_takes_nothing_over(job, tmp_path, capsys, change):
    job("out.txt", "--n-best=2", stop_after=2)
    if change == "input":
        write(tmp_path / "in.txt", map(numbers.english, range(1, 11)))
    assert job("out.txt", "--n-best=2", *[change] * (change != "input")) == 10
    assert "starts at line 1" in capsys.readouterr().err


def test_a_damaged_chunk_is_translated_again_and_all_are_private(job, tmp_path):
    job("out.txt", stop_after=2)
    assert (tmp_path / "out.txt.parts").stat().st_mode & 0o077 == 0
    next(tmp_path.glob("out.txt.parts/*-4-8-*")).write_bytes(b"")
    assert job("out.txt") == 6
    assert len((tmp_path / "out.txt").read_text().splitlines()) == 10


@pytest.mark.parametrize("lines", [["one", "too"], ["one"], [], ["one", "two", "three"]])
def test_an_input_that_changes_under_the_job_is_refused(tmp_path, lines):
    unread, *_ = streaming._input(write(tmp_path / "in.txt", ["one", "two"]), "utf-8")
    write(tmp_path / "in.txt", lines)
    with pytest.raises(UserError, match="has changed"):
        next(unread)


def test_a_file_is_on_the_disk_before_it_gets_its_name(tmp_path, monkeypatch):
    path, seen = epath.Path(tmp_path / "out"), []
    monkeypatch.setattr(os, "fsync", lambda x: seen.append((os.fstat(x).st_size, path.exists())))
    write_whole(path, b"whole")
    assert seen == [(5, False)]
