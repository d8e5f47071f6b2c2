# From the checkout: docker build --file launch/Dockerfile --tag IMAGE .
FROM python:3.14-slim
ARG EXTRAS=cuda,buckets
WORKDIR /vlm_jax
COPY pyproject.toml setup.cfg README.md LICENSE ./
COPY configs configs
COPY vlm_jax vlm_jax
RUN pip install --no-cache-dir ".[$EXTRAS]"
WORKDIR /job
ENTRYPOINT ["vlm-jax"]
