"""Builds wmt14_translate with TFDS's real builder. Only the download is replaced."""

import gzip
import io
import tarfile
from unittest import mock

import jax

from t2t_jax.data.corpora.corpus import open_corpus

TRAINING = {
    "training-parallel-europarl-v7.tgz": "training/europarl-v7.{}-en",
    "training-parallel-commoncrawl.tgz": "commoncrawl.{}-en",
    "training-parallel-nc-v9.tgz": "training/news-commentary-v9.{}-en",
}
FRENCH_ONLY = {
    "training-parallel-un.tgz": "un/undoc.2000.fr-en",
    "training-giga-fren.tar": "giga-fren.release2.fixed",
}


def sides(stem, pairs, language):
    return {
        f"{stem}.{code}": "".join(f"{pair[side]}\n" for pair in pairs).encode()
        for side, code in enumerate(("en", language))
    }


def sgml(sentences):
    segments = "".join(f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(sentences, 1))
    return f"<doc>\n<p>\n{segments}</p>\n</doc>\n"


def write_archive(path, files):
    if path.suffix == ".tar":  # here the files are compressed, and the archive is not
        files = {f"{name}.gz": gzip.compress(content, 1) for name, content in files.items()}
    options = {"mode": "w"} if path.suffix == ".tar" else {"mode": "w:gz", "compresslevel": 1}
    with tarfile.open(path, **options) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_archives(folder, language, parts, valid, english_sgml, other_sgml):
    """`parts` has the pairs of each training archive, in the order of the tables above."""
    stems = TRAINING | (FRENCH_ONLY if language == "fr" else {})
    for (name, stem), pairs in zip(stems.items(), parts, strict=True):
        write_archive(folder / name, sides(stem.format(language), pairs, language))
    test = {
        f"dev/newstest2014-{language}en-ref.en.sgm": english_sgml.encode(),
        f"dev/newstest2014-{language}en-src.{language}.sgm": other_sgml.encode(),
    }
    write_archive(folder / "dev.tgz", sides("dev/newstest2013", valid, language) | test)


def build(folder, language):
    """Builds from the archives in a folder, and returns TFDS's data folder."""
    from t2t_jax.data.corpora.tfds import tfds

    def extract_local(manager, urls):
        return manager.extract(jax.tree.map(lambda url: folder / url.rpartition("/")[2], urls))

    name = f"tfds:wmt14_translate/{language}-en:train"
    with mock.patch.object(tfds.download.DownloadManager, "download_and_extract", extract_local):
        open_corpus(name, ("en", language), tfds_dir=str(folder / "tfds"))
    return str(folder / "tfds")


def build_wmt14(folder, train, valid, english_sgml, german_sgml):
    """Builds English-German, and returns TFDS's data folder."""
    write_archives(folder, "de", [train[n::3] for n in range(3)], valid, english_sgml, german_sgml)
    return build(folder, "de")
