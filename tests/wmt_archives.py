"""Builds wmt14_translate/de-en with TFDS's real builder. Only the download is replaced."""

import io
import tarfile
from unittest import mock

import jax

from t2t_jax.data.corpus import open_corpus

TRAINING = {
    "training-parallel-europarl-v7.tgz": "training/europarl-v7.de-en",
    "training-parallel-commoncrawl.tgz": "commoncrawl.de-en",
    "training-parallel-nc-v9.tgz": "training/news-commentary-v9.de-en",
}


def sides(stem, pairs):
    return {
        f"{stem}.{language}": "".join(f"{pair[side]}\n" for pair in pairs)
        for side, language in enumerate(("en", "de"))
    }


def sgml(sentences):
    segments = "".join(f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(sentences, 1))
    return f"<doc>\n<p>\n{segments}</p>\n</doc>\n"


def build_wmt14(folder, train, valid, english_sgml, german_sgml):
    """Returns TFDS's data folder."""
    from t2t_jax.data.tfds import tfds

    archives = {name: sides(stem, train[n::3]) for n, (name, stem) in enumerate(TRAINING.items())}
    archives["dev.tgz"] = sides("dev/newstest2013", valid) | {
        "dev/newstest2014-deen-ref.en.sgm": english_sgml,
        "dev/newstest2014-deen-src.de.sgm": german_sgml,
    }
    for name, files in archives.items():
        with tarfile.open(folder / name, "w:gz") as archive:
            for path, text in files.items():
                member = tarfile.TarInfo(path)
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))

    def extract_local(manager, urls):
        return manager.extract(jax.tree.map(lambda url: folder / url.rpartition("/")[2], urls))

    with mock.patch.object(tfds.download.DownloadManager, "download_and_extract", extract_local):
        open_corpus("tfds:wmt14_translate/de-en:train", ("en", "de"), tfds_dir=str(folder / "tfds"))
    return str(folder / "tfds")
