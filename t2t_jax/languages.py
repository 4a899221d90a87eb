"""Language codes."""

import re

_TWO_LETTERS = {"cmn": "zh", "yue": "zh", "zho": "zh", "jap": "ja", "jpn": "ja", "kor": "ko"}

# Those for which sacreBLEU has tokenisers of their own, and those of them without spaces.
CJK, UNSPACED = ("zh", "ja", "ko"), ("zh", "ja")


def base_language(code: str) -> str:
    """Without the region or script, and for those above in two letters.

    >>> base_language("zho_Hans"), base_language("pt-BR")
    ('zh', 'pt')
    """
    language = re.split("[-_]", code.lower())[0]
    return _TWO_LETTERS.get(language, language)
