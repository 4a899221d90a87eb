"""`t2t-jax clean`, which sorts the pairs of a corpus into kept and rejected ones."""
