"""Pretrained encoders: BERT, RoBERTa and XLM-R, and the vectors that they give to text."""
