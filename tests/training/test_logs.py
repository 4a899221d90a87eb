"""Logs that fail, and event files as TensorFlow reads them."""

import threading

import pytest
from etils import epath

from t2t_jax.data.tensorflow_on_cpu import tf
from t2t_jax.training import logs
from t2t_jax.training.logs import event_writer


def test_tensorflow_reads_the_events(tmp_path):
    with event_writer(epath.Path(tmp_path), purge_step=3) as write:
        write(4, {"loss": 1.5, "evaluation/bleu": 20})
        write(5, {"text": "# a <b>\n*c*\x1b"})
    (path,) = tmp_path.glob("events.out.tfevents.*")
    records = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    version, purge, figures, text = map(tf.compat.v1.Event.FromString, records)
    assert version.file_version == "brain.Event:2"
    assert (purge.step, purge.session_log.status) == (3, tf.compat.v1.SessionLog.START)
    assert figures.step == 4
    found = {value.tag: value.simple_value for value in figures.summary.value}
    assert found == {"loss": 1.5, "evaluation/bleu": 20}
    (value,) = text.summary.value
    assert value.metadata.plugin_data.plugin_name == "text"
    assert tf.make_ndarray(value.tensor).item() == b"    # a <b>\n    *c*\\x1b"


def test_a_log_warns_once_of_a_failure_and_then_makes_up_for_it(tmp_path, caplog):
    folder = tmp_path / "run"
    with logs.LogFile(epath.Path(folder / "log"), b"1\n") as file:
        file.append(b"2\n")
        assert (folder / "log").read_bytes() == b"1\n2\n"
        folder.rename(tmp_path / "away")
        folder.touch()
        file.append(b"3\n")
        file.append(b"4\n")
        folder.unlink()
        file.append(b"5\n")
    assert (folder / "log").read_bytes() == b"1\n2\n3\n4\n5\n"
    assert caplog.text.count("The run goes on") == 1


@pytest.mark.parametrize("recovers", [True, False])
def test_appending_never_waits_for_a_bucket(monkeypatch, caplog, recovers):
    uploads, started, answer = [], threading.Event(), threading.Event()

    def upload(path, content):
        uploads.append(content)
        started.set()
        answer.wait()
        if len(uploads) == 1 or not recovers:
            raise RuntimeError("412")

    monkeypatch.setattr(logs, "write_whole", upload)
    monkeypatch.setattr(logs, "SECONDS_BETWEEN_UPLOADS", 0)
    with logs.LogFile(epath.Path("gs://bucket/log"), b"1") as file:
        started.wait()
        file.append(b"2")
        file.append(b"3")
        assert uploads == [b"1"]
        answer.set()
    assert set(uploads[1:]) == {b"123"}
    assert ("lacks its last lines" in caplog.text) != recovers
