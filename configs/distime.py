"""DisTime: finding moments in video.

python -m vlm_jax.main --config=configs/distime.py

With no variant, SmolVLM2-256M learns the built-in videos, or your own given
`--config.data.name=moments --config.data.root=DIR`. docs/results.md has the
measured scores and times, and docs/settings.md explains each setting.

  tiny       Small random weights; no download.
  caption    Dense captioning as well as grounding.
  zero_shot  SigLIP similarity, for `predict` and `eval` with no training.
  BENCHMARK  The paper's recipe on InternVL2.5-1B, for accelerators: one of
             charades_sta, activitynet_captions, activitynet_moments,
             qvhighlights, tacos, youcook2 and nextgqa.
"""

from typing import Any

import ml_collections

from vlm_jax import configuration
from vlm_jax.tasks.distime import settings

_VARIANTS: dict[str, dict[str, Any]] = {
  "": {},
  "tiny": {
    "model.backbone": "tiny",
    "model.frame_size": 64,
    "data.name": "rendered_moments_tiny",
    "optimizer.learning_rate": 3e-3,
  },
  "caption": {
    "data.tasks": "ground,caption",
    "min_steps": 240,
    "eval_before": False,
  },
  "zero_shot": {"model.kind": "similarity", "model.backbone": settings.SIGLIP},
}

# A few training spans of Charades-STA and ActivityNet end before they start.
_SKIP = {"data.skip_invalid": "train"}
_BENCHMARKS: dict[str, dict[str, Any]] = {
  "charades_sta": _SKIP,
  "activitynet_captions": _SKIP,
  "activitynet_moments": {
    **_SKIP,
    "data.name": "activitynet_captions",
    "data.tasks": "ground",
  },
  "qvhighlights": {},
  "tacos": {},
  "youcook2": {
    "predict.caption_prompt": "Identify and localize a series of steps or "
    "actions occurring in the video, providing start and end timestamps and "
    "related descriptions."
  },
  "nextgqa": {},
}


def get_config(variant: str = "") -> ml_collections.ConfigDict:
  """Returns the recipe of a variant."""
  config = settings.get_config()
  if variant in _BENCHMARKS:
    settings.use_paper_recipe(config)
    configuration.override(
      config, {"data.name": variant, **_BENCHMARKS[variant]}
    )
  elif variant in _VARIANTS:
    configuration.override(config, _VARIANTS[variant])
  else:
    names = ", ".join(name for name in (*_VARIANTS, *_BENCHMARKS) if name)
    raise ValueError(f"There is no variant {variant!r}; use one of {names}.")
  return config.lock()
