"""Vision-language models in JAX and Flax, on one shared core."""

from collections.abc import Mapping
from typing import Any

__version__ = "0.1.0"


def load(source: Any, overrides: Mapping[str, Any] | None = None) -> Any:
  """Returns an object whose `predict` does what the `predict` command does.

  Args:
    source: An exported model's folder, a release's hub id, a config's
      `FILE.py[:VARIANT]`, or a config.
    overrides: Settings by dotted key, such as `{"predict.max_spans": 3}`.
  """
  from vlm_jax import loading  # Keeps JAX out of `import vlm_jax`.

  return loading.load(source, overrides or {})
