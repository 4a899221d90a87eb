# From the repository's root:
#   docker build -f launch/Dockerfile --build-arg EXTRA=tpu -t IMAGE .    (or EXTRA=cuda)
FROM python:3.12-slim
ARG EXTRA=tpu
WORKDIR /opt/t2t-jax
COPY pyproject.toml README.md LICENSE ./
COPY configs configs
COPY t2t_jax t2t_jax
# No constraints file: the newest TPUs need the newest JAX.
RUN pip install --no-cache-dir ".[${EXTRA}]"
# In this form t2t-jax itself gets the SIGTERM that precedes an eviction.
ENTRYPOINT ["t2t-jax"]
