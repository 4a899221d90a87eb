"""The tokenizer of our own multilingual models."""

import json
import re
from collections.abc import Sequence
from typing import Any

from t2t_jax.data.tokenizers import sidecars
from t2t_jax.data.tokenizers.sentence_pieces import Tokenizer


class TaggedTokenizer(Tokenizer):
    """A tokenizer for which a leading language tag is one token, with no space before or after."""

    needs_tag = True

    def __init__(self, serialized: bytes, tags: Sequence[str]) -> None:
        super().__init__(serialized)
        self.tags = list(tags)
        self._leading_tag = re.compile(f"({'|'.join(map(re.escape, tags))}) ?")

    def _files(self) -> dict[str, Any]:
        return super()._files() | {sidecars.TAGS: {"tags": self.tags}}

    @property
    def identity(self) -> bytes:
        return self.serialized + json.dumps(self.tags).encode()

    def _split(self, sentence: str) -> list[str]:
        tag, text = self._parted(sentence)
        return [tag] * bool(tag) + super()._split(text)

    def _encode(self, sentences: Sequence[str], **sampling: Any) -> list[list[int]]:
        parts = list(map(self._parted, sentences))
        encoded = super()._encode([text for _, text in parts], **sampling)
        return [
            [self.ids[x], *ids] if x else ids for (x, _), ids in zip(parts, encoded, strict=True)
        ]

    def prefixed(self, prefix: str, sentence: str) -> str:
        if not (tag := self.language_tag(sentence)):
            return prefix + sentence
        return f"{tag} {self._parted(prefix)[1]}{self._parted(sentence)[1]}"

    def _parted(self, sentence: str) -> tuple[str, str]:
        tag = self._leading_tag.match(sentence)
        return (tag[1], sentence[tag.end() :]) if tag else ("", sentence)
