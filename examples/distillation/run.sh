#!/usr/bin/env bash
# Cleans a corpus, back-translates, distils and exports, in the current folder. If it is stopped,
# run it again: training and translation go on where they were.
#
#     run.sh ENGLISH_GERMAN_CORPUS GERMAN_TEXT
set -euo pipefail
corpus=$1 german=$2 config=$(dirname "$0")/config.py

[[ -e clean.tsv ]] || t2t-jax clean --data "$corpus" --source-lang en --target-lang de \
  --held-out multi30k:val --held-out multi30k:test_2016_flickr --output clean.tsv

t2t-jax train --config "$config" --workdir reverse --config.data.train='clean.tsv#2,1' \
  --config.data.source_lang=de --config.data.target_lang=en
[[ -e back.en ]] || t2t-jax translate --model reverse --input "$german" --output back.en

t2t-jax train --config "$config" --workdir teacher --config.data.symbols='<BT>' \
  --config.data.train="[\"clean.tsv\", {\"corpus\": \"back.en,$german\", \"prefix\": \"<BT> \"}]"

cut -f 1 clean.tsv | cat - back.en >sources.en
[[ -e distilled.de ]] || t2t-jax translate --model teacher --input sources.en --output distilled.de
t2t-jax train --config "$config" --workdir student --config.data.train=sources.en,distilled.de \
  --config.model.num_encoder_layers=4 --config.model.num_decoder_layers=1

[[ -e ct2 ]] || t2t-jax export --model student --format ctranslate2 --int8 --output ct2
