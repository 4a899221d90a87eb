"""Other toolkits' models: Marian and T5 in, Marian and CTranslate2 out."""
