"""Text in, text out."""

import functools
import itertools
import logging
import math
import numbers
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from t2t_jax.data.directions import Direction
from t2t_jax.data.tokenizers.tokenizer import Tokenizer
from t2t_jax.decoding import DecodeConfig
from t2t_jax.decoding.config import DEFAULT_SOURCE_LENGTH, MAX_BEAM_SIZE, overridden, require_used
from t2t_jax.decoding.token_rules import TokenRules
from t2t_jax.errors import require
from t2t_jax.files import bucket_settings
from t2t_jax.inference.batching import Found, stored_batch_size
from t2t_jax.inference.engine import Engine
from t2t_jax.inference.text import lost_text, mbr
from t2t_jax.inference.text.arguments import clean_sentences
from t2t_jax.inference.text.directions import Directions, encode_pairs, encode_target_prefixes
from t2t_jax.inference.text.line_splitting import LineSplitter, Source
from t2t_jax.inference.text.translations import Translation, detokenised, joined, leaves_a_gap
from t2t_jax.interop.loading import Model, open_model
from t2t_jax.metrics import load_metric
from t2t_jax.model.custom import AllowImport
from t2t_jax.model.support import supports
from t2t_jax.parallel.mesh import AXES, MeshConfig, make_mesh
from t2t_jax.plugins import Own
from t2t_jax.storage.model_folder import ModelSpec
from t2t_jax.storage.tensors import StoredWeights

log = logging.getLogger(__name__)

_LONGEST_SCORED = 2048
_LONGEST_SHOWN = 256


class Attention(NamedTuple):
    """The pieces of a source and a target, and what each head attends to in them."""

    source: list[str]
    target: list[str]
    encoder: Float[np.ndarray, "layers heads source source"]
    decoder: Float[np.ndarray, "layers heads target target"]
    cross: Float[np.ndarray, "layers heads target source"]


class Translator:
    """Translates and scores text with a trained model. Make one with `load`.

    Example:
        translator = Translator.load("runs/demo")
        translator.translate(["twenty-one"], beam_size=4)
    """

    def __init__(
        self,
        spec: ModelSpec,
        weights: StoredWeights,
        mesh: Mesh | None = None,
        partners: Sequence[tuple[ModelSpec, StoredWeights]] = (),
        weight_dtype: str = "float32",
    ) -> None:
        """Takes what `load` has read. Programs call `load`, since these arguments may change."""
        require(
            not mesh or (mesh.axis_names == AXES and mesh.auto_axes == AXES),
            f"The mesh must have the Auto axes {AXES}, as in jax.sharding.Mesh(devices, {AXES}).",
        )
        self.settings, self.vocabulary = spec
        for number, (partner, _) in enumerate(partners, 2):
            require(
                partner.vocabulary.fingerprint == self.vocabulary.fingerprint
                and _targets(partner) == _targets(spec),
                f"Model {number} of the ensemble has another vocabulary or direction than the "
                "first. Train all members with the same data.vocab and languages.",
            )
        self._rules = _token_rules(spec)
        self._mesh = mesh or make_mesh(MeshConfig(), jax.local_devices())
        self._engine = Engine(
            [self.settings.model, *(partner.settings.model for partner, _ in partners)],
            [weights, *(partner_weights for _, partner_weights in partners)],
            self._rules,
            self._mesh,
            weight_dtype,
        )
        longest = max(_LONGEST_SCORED, self.settings.decode.max_source_length or 0)
        self._longest_given = int(min(longest, self._engine.position_limit))
        self._batch_size = stored_batch_size(self.settings.decode)
        self._directions = Directions(spec)

    @classmethod
    def load(
        cls,
        model: Model | Sequence[Model],
        *,
        mesh: Mesh | None = None,
        allow_import: AllowImport = None,
        weight_dtype: str = "float32",
    ) -> "Translator":
        """Opens a model for translating.

        Args:
            model: A model folder, a work folder, or a Hugging Face model by folder or name.
                A list of several makes an ensemble.
            mesh: The devices to use, which by default are this process's. On a mesh that spans
                processes, all of them must make the same calls.
            allow_import: The module of the model's `model.factory`, if it was trained with one.
            weight_dtype: With "bfloat16", the weights take half the memory.
        """
        folders = [model] if isinstance(model, str | os.PathLike) else model
        require(folders, "The list of models is empty. Name at least one.")
        with bucket_settings():
            first, *others = (open_model(folder, allow_import) for folder in folders)
        return cls(*first, mesh, others, weight_dtype)

    @property
    def batch_size(self) -> int:
        """How many short sentences are translated at once, unless a call says otherwise."""
        return self._engine.batch_size(self._batch_size)

    def translate(self, sentences: Iterable[str], **options: Any) -> list[str]:
        """Returns one line for each line, in order. The options are those of `n_best`.

        A translation model takes a line's sentences one by one, unless `split_sentences=False`.
        """
        return [best[0].text for best in self._translate(sentences, 1, False, 1, **options)]

    def n_best(
        self,
        sentences: Iterable[str],
        n: int,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
        target_prefix: str | Sequence[str] | None = None,
        **decode: Any,
    ) -> list[list[Translation]]:
        """Returns up to `n` translations of each sentence, best first, or samples in their order.

        A model with several target languages needs `target_lang`, here and in the methods below.
        `prefix` goes before each source, in place of the one that the model was trained with.
        Translations begin with `target_prefix`, which is one text or one for each sentence.
        `decode` overrides the model's `DecodeConfig`: `beam_size=8`.
        """
        asked = source_lang, target_lang, prefix
        return self._translate(sentences, n, True, 1, *asked, target_prefix, **decode)

    def translate_chunks(
        self,
        chunks: Iterable[Iterable[str]],
        n: int | None = None,
        *,
        first_line: int = 1,
        **options: Any,
    ) -> Iterator[list[list[Translation]]]:
        """Translates a text that is too large to hold, reading one list of lines at a time.

        For each chunk it yields what `n_best` would return or, without `n`, lists that hold only
        the translation that `translate` would. Warnings count lines from `first_line`.
        """
        first = first_line
        for chunk in chunks:
            found = self._translate(chunk, 1 if n is None else n, n is not None, first, **options)
            first += len(found)
            yield found

    def _translate(
        self,
        sentences: Iterable[str],
        n: int,
        as_list: bool,
        first_number: int,
        /,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
        target_prefix: str | Sequence[str] | None = None,
        utility: Own | None = None,
        **decode: Any,
    ) -> list[list[Translation]]:
        config, lines = self._decoding(n, decode), clean_sentences(sentences)
        direction = self._directions.choose(source_lang, target_lang, prefix)
        self._directions.require_target(direction, lines)
        vocabulary = self._directions.vocabulary(direction)
        starts = encode_target_prefixes(
            vocabulary.target, target_prefix, len(lines), self._longest_given
        )
        splitter = self._splitter(vocabulary.source, direction, config)
        given = list(vocabulary.target.first_ids[: self._rules.given])

        def by_sentence(line: str, start: list[int]) -> bool:
            if decode.get("split_sentences") is None and (as_list or start):
                return False
            if config.split_sentences is None:
                return (splitter.prefix or line).lstrip().lower().startswith("translate ")
            return config.split_sentences

        cut = [splitter.sources(x, by_sentence(x, y)) for x, y in zip(lines, starts, strict=True)]
        numbered = dict(enumerate((sources for sources, _ in cut), first_number))
        long = [number for number, (_, too_long) in enumerate(cut, first_number) if too_long]
        lost_text.warn_of_long_lines(long, splitter.limit)

        flat = [source for sources in numbered.values() for source in sources]
        forced = [
            given if i else start or given
            for sources, start in zip(numbered.values(), starts, strict=True)
            for i in range(len(sources))
        ]
        count = max(n, config.samples) if config.method == "mbr" else n
        batch_size = decode.get("batch_size") or self._batch_size
        languages = [self._directions.target_of(line, direction) for line in lines]
        searched = self._search(flat, forced, config, count, batch_size)
        spelled = [detokenised(vocabulary, *x) for x in zip(flat, searched, strict=True)]
        require(config.method == "mbr" or not utility, "A utility needs the method mbr.")
        if config.method == "mbr":
            metric = (
                load_metric(utility, direction.target_lang, mesh=self._mesh) if utility else None
            )
            rankings = mbr.ranked(
                [x.text.removeprefix(direction.prefix) for x in flat],
                [[x.text for x in each] for each, _ in spelled],
                metric,
            )
            spelled = [
                ([Translation(*x) for x in a], b)
                for a, (_, b) in zip(rankings, spelled, strict=True)
            ]
        found, texts_of = iter(searched), iter(spelled)

        results, missing, cut_off = [], {}, []
        for (number, sources), language in zip(numbered.items(), languages, strict=True):
            own = list(itertools.islice(found, len(sources)))
            pieces = list(itertools.islice(texts_of, len(sources)))
            if any(self._rules.eos_id not in best for (best, _), *_ in own):
                cut_off.append(number)
            results.append(joined([translations[:n] for translations, _ in pieces], language))
            missing[number] = [text for _, texts in pieces for text in texts]
        lost_text.warn_of_cut_off(cut_off)
        lost_text.warn_of_characters(missing)
        lost_text.warn_of_numbers(self.vocabulary.source, dict(enumerate(lines, first_number)))
        if decode.get("split_sentences") is None:
            pairs = zip(numbered, lines, results, strict=True)
            whole = ((k, x, best.text) for k, x, (best, *_) in pairs if len(numbered[k]) == 1)
            lost_text.warn_of_sentences(self.vocabulary, direction, whole)
        return results

    def _search(
        self, sources: list[Source], forced: list[list[int]], *settings: Any
    ) -> list[Found]:
        """Searches again without the unknown token wherever that would leave a gap in the text."""
        found = self._engine.search([source.ids for source in sources], forced, *settings)
        unknown = self.vocabulary.target.unk_id
        if again := [
            i
            for i, source in enumerate(sources)
            if unknown not in forced[i] and leaves_a_gap(self.vocabulary, *source, found[i])
        ]:
            ids, starts = [sources[i].ids for i in again], [forced[i] for i in again]
            search = functools.partial(self._engine.search, banning=unknown)
            for i, new in zip(again, search(ids, starts, *settings), strict=True):
                found[i] = new
        return found

    def score(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
    ) -> list[float]:
        """Returns log P(target | source) of each pair, in nats. The end token counts."""
        sources = clean_sentences(sources)
        direction = self._directions.choose(source_lang, target_lang, prefix)
        source_ids, target_ids = encode_pairs(self._directions, direction, sources, targets)
        limit = self._longest_given
        for source, *pair in zip(sources, source_ids, target_ids, strict=True):
            require(
                max(map(len, pair)) <= limit,
                f"A pair has over {limit} tokens; split it: {source:.40}",
            )
        return self._engine.score(source_ids, target_ids, self._batch_size)

    def perplexity(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
    ) -> float:
        """Returns exp(-log P(targets | sources) / tokens), without smoothing. End tokens count."""
        direction = self._directions.choose(source_lang, target_lang, prefix)
        sides = encode_pairs(self._directions, direction, sources, targets)
        limit = self._longest_given
        pairs = [pair for pair in zip(*sides, strict=True) if max(map(len, pair)) <= limit]
        require(pairs, f"Perplexity needs a pair of at most {limit} tokens on each side.")
        if left_out := len(sides[0]) - len(pairs):
            log.warning("Perplexity leaves out %d pairs of over %d tokens.", left_out, limit)
        source_ids, target_ids = zip(*pairs, strict=True)
        total = sum(self._engine.score(source_ids, target_ids, self._batch_size))
        tokens = sum(len(ids) - self._rules.given for ids in target_ids)
        return math.exp(min(-total / tokens, 700))

    def attention(
        self,
        sentence: str,
        target: str | None = None,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
    ) -> Attention:
        """Returns each head's attention on a sentence and `target`, or its own translation."""
        require(clean_sentences([sentence])[0], "The text is empty. Give a sentence.")
        direction = self._directions.choose(source_lang, target_lang, prefix)
        limit = min(_LONGEST_SHOWN, self._longest_given)

        def encode(translation: str) -> tuple[list[int], list[int]]:
            (source_ids,), (target_ids,) = encode_pairs(
                self._directions, direction, [sentence], [translation]
            )
            require(
                max(len(source_ids), len(target_ids)) <= limit,
                f"Attention is shown for at most {limit} tokens a side. Shorten the text.",
            )
            return source_ids, target_ids

        source_ids, target_ids = encode(target or "")
        if target is None:
            source_ids, target_ids = encode(
                *self.translate(
                    [sentence], source_lang=source_lang, target_lang=target_lang, prefix=prefix
                )
            )
        return Attention(
            [self.vocabulary.source.pieces[token] for token in source_ids],
            [self.vocabulary.target.pieces[token] for token in target_ids],
            *self._engine.attention(source_ids, target_ids),
        )

    def depths(
        self,
        sentence: str,
        *,
        source_lang: str | None = None,
        target_lang: str | None = None,
        prefix: str | None = None,
    ) -> list[int] | None:
        """Returns how many encoder layers each piece of the source uses, as `attention` lists them.

        For a model in which all pieces use all layers, it returns None.
        """
        direction = self._directions.choose(source_lang, target_lang, prefix)
        (source_ids,), _ = encode_pairs(self._directions, direction, [sentence], [""])
        limit = self._longest_given
        require(len(source_ids) <= limit, f"The text has over {limit} tokens. Shorten it.")
        depths = self._engine.encoder_terms(source_ids).get("depth")
        return None if depths is None else list(map(int, depths))

    def _decoding(self, n: int, given: dict[str, Any]) -> DecodeConfig:
        require(
            isinstance(n, numbers.Integral) and 1 <= n <= MAX_BEAM_SIZE,
            f"An n-best list holds 1 to {MAX_BEAM_SIZE}, not {n!r}.",
        )
        config = overridden(self.settings.decode, **given)
        require_used(given, config, supports(self.settings.model, "STEPWISE"))
        return config

    def _splitter(
        self, tokenizer: Tokenizer, direction: Direction, config: DecodeConfig
    ) -> LineSplitter:
        prefix = direction.prefix
        longest = config.max_source_length or DEFAULT_SOURCE_LENGTH
        limit = int(min(longest, self._engine.position_limit))
        room = len(tokenizer.encode([prefix])[0]) < limit
        require(room, f"The prefix fills all {limit} tokens. Shorten it.")
        return LineSplitter(tokenizer, direction.source_lang, prefix, limit)


def _token_rules(spec: ModelSpec) -> TokenRules:
    target, settings = spec.vocabulary.target, spec.settings
    ids: Any = np.arange(settings.model.vocab_size)
    banned: Any = target.banned(len(ids)) | np.isin(ids, settings.suppressed_tokens)
    blank: Any = np.isin(ids, target.blank_ids)
    given = target.marks_language or settings.forced_token is not None
    return TokenRules(target.eos_id, banned, blank, int(given))


def _targets(spec: ModelSpec) -> set[str]:
    return {direction.target_lang for direction in spec.settings.all_directions}
