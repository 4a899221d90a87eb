"""Waiting for a folder that another host has written. test_slurm.py has a run that needs it."""

import os

import jax
import pytest
from etils import epath

from t2t_jax.errors import UserError
from t2t_jax.parallel import processes as shared_folder


@pytest.fixture(autouse=True)
def follower(monkeypatch):
    """This process as one of two, whose leader has done its work."""
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(shared_folder, "on_leader", lambda work: None)
    monkeypatch.setattr(shared_folder, "true_everywhere", bool)
    monkeypatch.setattr(shared_folder, "_PATIENCE_SECONDS", 1)


def test_a_name_that_nfs_took_for_absent_is_seen_at_the_first_look(tmp_path, monkeypatch):
    folder = epath.Path(tmp_path / "run/prepared")
    unseen, real_open = {folder.parent, folder}, os.open

    def open_as_nfs(path, flags):
        descriptor = real_open(path, flags)
        for child in unseen:
            if child.parent == path:
                child.mkdir()
        return descriptor

    monkeypatch.setattr(os, "open", open_as_nfs)
    shared_folder.write_for_all(folder, write=None)
    assert folder.exists()


def test_a_disk_that_is_not_shared_is_named_as_the_cause(tmp_path):
    with pytest.raises(UserError, match="a disk that all hosts share"):
        shared_folder.write_for_all(epath.Path(tmp_path / "prepared"), write=None)
