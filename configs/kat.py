"""KAT: answers about pictures, from retrieved and generated knowledge.

python -m vlm_jax.main --config=configs/kat.py

With no variant, Flan-T5-small learns to read a built-in knowledge base, or
`--config.data.name=NAME --config.data.root=DIR --config.knowledge.index=DIR`.
docs/results.md has the measured scores and times, and docs/kat.md the published
ones.

  tiny                 Small random weights; no download.
  okvqa, aokvqa        The release's recipe on T5-base, for accelerators.
  okvqa_large, ...     The same on T5-large.
"""

import ml_collections

from vlm_jax import configuration
from vlm_jax.tasks.kat import settings

_TINY = {
  "model.backbone": "tiny",
  "model.train_embeddings": True,
  "model.entries": 2,
  "model.retrieval.encoder": "tiny",
  "model.implicit.vlm": "tiny",
  "model.implicit.lm": "tiny",
  "model.implicit.shots": 1,
  "data.name": "rendered_signs_tiny",
  "optimizer.learning_rate": 1e-2,
  "eval_before": False,
}
_PAPER = settings.RELEASE | {
  # Only the authors' checkpoints need these two.
  "model.official_passages": False,
  "model.official_context_positions": False,
  "num_steps": 8000,
  "batch_size": 32,
  "optimizer.learning_rate": 3e-5,
  "optimizer.warmup_fraction": 1 / 8,
  "optimizer.decay": "linear",
  "optimizer.official_decay_norms": True,
  "eval_before": False,
}


def get_config(variant: str = "") -> ml_collections.ConfigDict:
  """Returns the recipe of a variant."""
  config = settings.get_config()
  dataset, _, size = variant.partition("_")
  if variant == "tiny":
    configuration.override(config, _TINY)
  elif dataset in ("okvqa", "aokvqa") and size in ("", "large"):
    configuration.override(config, _PAPER)
    config.model.backbone = f"google-t5/t5-{size or 'base'}"
    config.data.name = dataset
  elif variant:
    raise ValueError(
      f"No variant {variant!r}; use tiny, okvqa, aokvqa or DATASET_large."
    )
  return config.lock()
