"""The presets. A config file of your own can start from one: `from t2t_jax.configs import tiny`."""
