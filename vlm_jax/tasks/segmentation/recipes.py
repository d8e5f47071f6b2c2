"""The variants that configs/zegclip.py and configs/clip_rc.py share."""

from collections.abc import Mapping
from typing import Any

import ml_collections

from vlm_jax import configuration
from vlm_jax.tasks.segmentation import settings

_PLAIN = {
  "model.residual": False,
  "loss.official_void_negatives": True,
  "min_steps": 300,
  "eval_before": False,
}
_SMALL: dict[str, dict[str, Any]] = {
  "": {},
  "plain": _PLAIN,
  "tiny": {
    **_PLAIN,
    "model.backbone": "tiny",
    "model.window": 32,
    "model.templates": "bare",
    "model.num_prompts": 2,
    "model.head_width": 64,
    "model.num_heads": 2,
    "data.name": "rendered_shapes_tiny",
    "batch_size": 4,
    "min_steps": 400,
  },
}
_COCO = {"model.num_prompts": 100, "model.templates": "paper_coco"}
_DATASETS: dict[str, dict[str, Any]] = {
  "voc": {},
  "coco_stuff": {**_COCO, "num_steps": 80_000},
  # Neither release trains on these, so their lengths are our choice.
  "context": {"num_steps": 40_000},
  "ade20k": {**_COCO, "num_steps": 80_000},
}
_STAGES = ("", "_first_half", "_transductive", "_supervised")
_WARMUP_STEPS = 1500


def get_config(
  head: str, variant: str, paper: Mapping[str, Mapping[str, Any]]
) -> ml_collections.ConfigDict:
  """Returns a variant; `paper` has settings by dataset or by whole variant."""
  config = settings.get_config()
  config.model.head = head
  if variant in _SMALL:
    configuration.override(config, _SMALL[variant])
    return config.lock()
  known = {d + stage: (d, stage) for d in _DATASETS for stage in _STAGES}
  if variant not in known:
    raise ValueError(
      f"There is no variant {variant!r}; use plain, tiny, or one of "
      f"{', '.join(_DATASETS)}, alone or followed by {', '.join(_STAGES[1:])}."
    )
  name, stage = known[variant]
  settings.use_paper_recipe(config)
  for values in (_DATASETS[name], paper.get(name), paper.get(variant)):
    configuration.override(config, values or {})
  config.data.name = name
  if stage == "_first_half":
    config.optimizer.schedule_steps = config.num_steps
  if stage in ("_first_half", "_transductive"):
    config.num_steps //= 2
  if stage in ("_transductive", "_supervised"):
    config.data.protocol = stage[1:]
    config.predict.seen_bias = 0.0
  steps = config.optimizer.schedule_steps or config.num_steps
  config.optimizer.warmup_fraction = _WARMUP_STEPS / steps
  return config.lock()
