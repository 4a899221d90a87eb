"""A decoder that predicts the length and then all tokens at once (Ghazvininejad et al. 2019)."""
