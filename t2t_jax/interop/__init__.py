"""Other toolkits' models: those of transformers in and out, and CTranslate2's out."""
