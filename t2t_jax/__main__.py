from t2t_jax.cli import run

run()
