"""The endings of the files beside a vocabulary's `.model` file, which say what else it has."""

IDS = ".ids.json"  # other ids for the pieces
ADDED = ".added.json"  # tokens that are found before the text is segmented
TAGS = ".tags.json"  # our own language tags
LANGUAGES = ".languages.json"  # a pretrained model's language tokens
PIPELINE = ".tokenizer.json"  # in place of the `.model` file

ALL = (".model", IDS, ADDED, TAGS, LANGUAGES, PIPELINE)
