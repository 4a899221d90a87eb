"""The download, against a server on the loopback address."""

import functools
import gzip
import hashlib
import http.server
import threading

import pytest

from t2t_jax import UserError
from t2t_jax.data.corpora import public
from t2t_jax.data.corpora.corpus import open_corpus


@pytest.fixture
def served(tmp_path, monkeypatch):
    folder = tmp_path / "served"
    (folder / "raw").mkdir(parents=True)
    for language, text in (("en", b"A dog.\n"), ("de", b"Ein Hund.\n")):
        name, content = f"raw/val.{language}.gz", gzip.compress(text)
        (folder / name).write_bytes(content)
        monkeypatch.setitem(public.SHA256, name, hashlib.sha256(content).hexdigest())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(public, "SOURCE", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("T2T_JAX_DATA", raising=False)
        yield folder / "raw"
        server.shutdown()


def read():
    return list(open_corpus("multi30k:val", ("en", "de")).read())


def test_it_is_downloaded_once(served):
    assert read() == [("A dog.", "Ein Hund.")]
    (served / "val.en.gz").unlink()
    assert read() == [("A dog.", "Ein Hund.")]


def test_a_wrong_checksum_is_refused(served):
    (served / "val.de.gz").write_bytes(gzip.compress(b"Eine Katze.\n"))
    with pytest.raises(UserError, match=r"val\.de\.gz \(its checksum is wrong\)"):
        read()


def test_a_failed_download_names_the_way_round_it(served, tmp_path, monkeypatch):
    (served / "val.en.gz").unlink()
    with pytest.raises(UserError, match="T2T_JAX_DATA"):
        read()
    (tmp_path / "multi30k").mkdir()
    for language in ("en", "de"):
        (tmp_path / "multi30k" / f"val.{language}").write_text(language)
    monkeypatch.setenv("T2T_JAX_DATA", str(tmp_path))
    assert read() == [("en", "de")]
