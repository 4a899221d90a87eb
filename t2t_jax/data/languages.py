"""Recognises a language in a table's header, by its code or its English name."""

from t2t_jax.languages import base_language

_NAMES = dict(
    entry.split(":")
    for entry in """
    af:afrikaans am:amharic ar:arabic bg:bulgarian bn:bengali ca:catalan cs:czech cy:welsh
    da:danish de:german el:greek en:english eo:esperanto es:spanish et:estonian eu:basque
    fa:persian fi:finnish fr:french ga:irish gu:gujarati ha:hausa he:hebrew hi:hindi hr:croatian
    hu:hungarian id:indonesian is:icelandic it:italian ja:japanese kk:kazakh km:khmer ko:korean
    lt:lithuanian lv:latvian mr:marathi ms:malay ne:nepali nl:dutch no:norwegian pl:polish
    pt:portuguese ro:romanian ru:russian sk:slovak sl:slovenian sr:serbian sv:swedish sw:swahili
    ta:tamil te:telugu th:thai tr:turkish uk:ukrainian ur:urdu vi:vietnamese yo:yoruba zh:chinese
    """.split()  # noqa: SIM905
)


def names_language(cell: str, code: str) -> bool:
    """Whether `cell` is the code, the code with a region ("en-US"), or the language's name."""
    word, code = cell.strip(' "').lower(), code.lower()
    language, _, region = word.replace("_", "-").partition("-")
    name = _NAMES.get(base_language(code))
    return word in (code, name) or (language == code and len(region) == 2)
