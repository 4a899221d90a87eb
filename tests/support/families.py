"""Small random models of each family, built by transformers, with real tokenizers of their kind."""

import io
import json
import random
import shutil

import sentencepiece
import torch
import transformers
from huggingface_hub import snapshot_download
from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES

from t2t_jax.data.corpora import numbers

BART = "facebook/bart-large-cnn"
SCRIPTS = [
    "The café’s naïve owner paid $3.50, didn't he?",
    "Größe zählt: Äpfel, Öl und Übermut!",
    "Съешь же ещё этих мягких булок.",
    "我们明天去北京，好吗？",
    "東京はとても大きいです。",
    "هذا بيت صغير وجميل.",
    "यह एक छोटा घर है।",
    "ﬁve ½ ＡＢＣ",
]
UNKNOWN = "ᚠᚢᚦ"  # to every vocabulary here that is not one of bytes


def learnt(path, **options):
    spelled = [f(n) for n in range(300) for f in (numbers.english, numbers.german)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(spelled + SCRIPTS * 3), model_writer=model, vocab_size=260,
        character_coverage=1.0, hard_vocab_limit=False, minloglevel=2, **options,
    )  # fmt: skip
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def fetched(folder, name, *files):
    for file in files:
        shutil.copyfile(f"{snapshot_download(name, allow_patterns=file)}/{file}", folder / file)


def of_class(folder, name, **settings):
    content = {"tokenizer_class": name, **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(content))
    return getattr(transformers, name).from_pretrained(folder)


def bart_like(kind, tokenizer, spare=0, **changes):
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    settings = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    size = len(tokenizer) + spare
    return kind(vocab_size=size, d_model=16, max_position_embeddings=128, **settings, **changes)


def t5_like(kind, tokenizer, **changes):
    sizes = {"d_model": 16, "d_ff": 24, "d_kv": 4, "num_heads": 3, "num_layers": 2}
    settings = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    return kind(vocab_size=len(tokenizer), decoder_start_token_id=0, **sizes | settings | changes)


def bart(folder):
    """With the files of BART's oldest releases, and no tokenizer.json."""
    fetched(folder, BART, "vocab.json", "merges.txt")
    return bart_like(transformers.BartConfig, of_class(folder, "BartTokenizer"))


def mbart(folder):
    """With mBART's own SentencePiece model, which XLM-R has too, and no tokenizer.json."""
    fetched(folder, "FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    tokenizer = of_class(folder, "MBart50Tokenizer", language_codes="ML50")
    options = {"scale_embedding": True, "decoder_start_token_id": 2}
    return bart_like(transformers.MBartConfig, tokenizer, **options)


def m2m(folder):
    path = folder / "sentencepiece.bpe.model"
    pieces = learnt(path, model_type="bpe")
    texts = pieces.id_to_piece(list(range(3, len(pieces))))
    ordered = ["<s>", "<pad>", "</s>", "<unk>", *random.Random(0).sample(texts, len(texts))]
    (folder / "vocab.json").write_text(json.dumps({x: i for i, x in enumerate(ordered)}))
    tokenizer = of_class(folder, "M2M100Tokenizer")
    return bart_like(transformers.M2M100Config, tokenizer, spare=108)  # languages, and 8 unused


def nllb(folder):
    """With nothing but a tokenizer.json."""
    learnt(folder / "sentencepiece.bpe.model", model_type="bpe")
    tokenizer = of_class(folder, "NllbTokenizer", extra_special_tokens=FAIRSEQ_LANGUAGE_CODES)
    tokenizer.save_pretrained(folder)
    (folder / "sentencepiece.bpe.model").unlink()
    return bart_like(transformers.M2M100Config, tokenizer, spare=2)


def mt5(folder):
    learnt(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    return t5_like(transformers.MT5Config, of_class(folder, "T5Tokenizer", extra_ids=0))


def madlad(folder):
    learnt(folder / "spiece.model", user_defined_symbols=["<2de>", "<2en>", "<2fr>", "<2zh>"])
    tokenizer = of_class(folder, "T5Tokenizer", extra_ids=0, pad_token="<s>")
    return t5_like(transformers.T5Config, tokenizer, pad_token_id=1, eos_token_id=2)


def t5(folder):
    fetched(folder, "google-t5/t5-small", "spiece.model")
    options = {"feed_forward_proj": "relu", "tie_word_embeddings": True}
    return t5_like(transformers.T5Config, of_class(folder, "T5Tokenizer"), **options)


FAMILIES = {family.__name__: family for family in (bart, mbart, m2m, nllb, mt5, madlad, t5)}


def build(name, folder):
    config = FAMILIES[name](folder)
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if name in ("mt5", "madlad"):  # which transformers would tie, unlike the published ones
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    for key, weight in model.state_dict().items():
        weight.normal_(
            float("norm" in key and key.endswith("weight")), 0.3 + 0.4 * ("layers" in key)
        )
    # Or else the model would mostly repeat its last token, and that is often not text.
    table, size = model.get_input_embeddings().weight, 260 if name in ("m2m", "nllb") else 10**6
    table[:4] *= 0.1
    table[size:] *= 0.1
    model.generation_config.update(
        forced_eos_token_id=None,
        forced_bos_token_id=0 if name == "bart" else None,
        suppress_tokens=[config.pad_token_id, 20, 21] + [0] * (name != "bart"),
    )
    model.save_pretrained(folder)
    return folder
