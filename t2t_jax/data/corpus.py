"""Turns a CORPUS string into sentence pairs."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable, Iterator

from etils import epath

from t2t_jax.data import formats, multi30k, numbers
from t2t_jax.data.config import DataConfig
from t2t_jax.data.formats import Languages, Pair
from t2t_jax.data.text import suffix
from t2t_jax.errors import UserError, require

_TABLES = {".tsv": formats.read_tsv, ".jsonl": formats.read_jsonl}


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Pairs of source and target sentences, which can be read any number of times."""

    name: str
    read: Callable[[], Iterator[Pair]]
    files: tuple[str, ...] = ()

    def sides(self) -> tuple[list[str], list[str]]:
        """All sources and all targets, for a corpus that is small enough to hold."""
        pairs = list(self.read())
        require(pairs, f"{self.name} holds no sentence pairs. Check the file.")
        return [source for source, _ in pairs], [target for _, target in pairs]

    def fingerprint(self) -> str:
        """A hash of the content, which survives copying to another machine."""
        digest = hashlib.sha256(b"" if self.files else self.name.encode())
        for path in self.files:
            with epath.Path(path).open("rb") as file:
                while chunk := file.read(2**24):
                    digest.update(chunk)
            digest.update(b"\0")
        return digest.hexdigest()


def open_corpus(
    name: str, languages: Languages, encoding: str = "utf-8", tfds_dir: str = ""
) -> Corpus:
    """Finds the corpus, downloading it if it is public. Nothing is read yet."""
    scheme, _, split = name.partition(":")
    if scheme == "numbers":
        return Corpus(name, functools.partial(numbers.read, split, languages))
    if scheme == "tfds":
        from t2t_jax.data.tfds import Split  # which imports TensorFlow

        dataset = Split(name, languages, tfds_dir)
        return Corpus(f"tfds:{dataset.identity}", dataset.read)
    if scheme in multi30k.EDITIONS:
        return _aligned(name, multi30k.files(scheme, split, languages), "utf-8")

    path = os.path.expanduser(name)  # a shell leaves the ~ in --config.data.train=~/train.tsv
    sides = [_plain_or_gzipped(f"{path}.{language}") for language in languages]
    if any(epath.Path(side).exists() for side in sides):
        return _aligned(name, sides, encoding)
    if "," in name and not epath.Path(path).exists():
        files = [os.path.expanduser(file) for file in name.split(",")]
        require(
            len(files) == 2 and not any(suffix(file) in _TABLES for file in files),
            f"{name} is no file, and not SOURCE,TARGET with one sentence on each line.\n"
            """Several corpora are a list: --config.data.train='["a.tsv", "b.tsv"]'""",
        )
        return _aligned(name, files, encoding)
    if suffix(name) in _TABLES:
        read = functools.partial(_TABLES[suffix(name)], path, languages, encoding)
        return Corpus(name, read, _existing([path]))
    raise UserError(
        f"{name} is not a corpus: there is no {sides[0]}. Name the prefix of two files that end "
        f"in .{languages[0]} and .{languages[1]}, two files as SOURCE,TARGET, a .tsv or a .jsonl."
        "\nOther endings take --source-lang and --target-lang, or those keys of a config."
    )


def open_configured(name: str, config: DataConfig) -> Corpus:
    languages = config.source_lang, config.target_lang
    return open_corpus(name, languages, config.encoding, config.tfds_dir)


def _aligned(name: str, sides: list[str], encoding: str) -> Corpus:
    source, target = files = _existing(sides)
    return Corpus(name, functools.partial(formats.read_aligned, source, target, encoding), files)


def _plain_or_gzipped(path: str) -> str:
    gzipped = f"{path}.gz"
    return gzipped if not epath.Path(path).exists() and epath.Path(gzipped).exists() else path


def _existing(paths: list[str]) -> tuple[str, ...]:
    for path in paths:
        require(epath.Path(path).exists(), f"{path} does not exist. Check the path and languages.")
    return tuple(paths)
