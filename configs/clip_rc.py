"""CLIP-RC: zero-shot segmentation with region tokens.

python -m vlm_jax.main --config=configs/clip_rc.py

It has the variants of configs/zegclip.py, and like it works with no training.
docs/results.md has the measured scores and times, and docs/segmentation.md the
published ones.
"""

import ml_collections

from vlm_jax.tasks.segmentation import recipes


def _weights(focal: float, dice: float, recovery: float) -> dict[str, float]:
  return {
    "loss.focal_weight": focal,
    "loss.dice_weight": dice,
    "loss.recovery_weight": recovery,
  }


_PAPER: dict[str, dict[str, float]] = {
  "voc": {"num_steps": 40_000},
  "voc_supervised": _weights(100, 1, 0),
  "coco_stuff": _weights(200, 3, 50),
  "coco_stuff_supervised": _weights(100, 1.5, 1),
}


def get_config(variant: str = "") -> ml_collections.ConfigDict:
  """Returns the recipe of a variant."""
  return recipes.get_config("clip_rc", variant, _PAPER)
