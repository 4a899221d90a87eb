"""Text to token ids and back: our SentencePiece tokenizer, and those of pretrained models."""
