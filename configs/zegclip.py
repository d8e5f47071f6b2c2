"""ZegCLIP: masks for classes that training never saw.

python -m vlm_jax.main --config=configs/zegclip.py

With no variant, the head learns on top of SigLIP's training-free scores, from
built-in pictures or from `--config.data.name=NAME --config.data.root=DIR`.
`predict` and `eval` also work with no training. docs/results.md has the
measured scores and times, and docs/segmentation.md the published ones.

  tiny     Small random weights; no download.
  plain    The paper's head alone, on frozen SigLIP.
  DATASET  The release's recipe on CLIP ViT-B/16, for accelerators: voc,
           coco_stuff, context or ade20k. It is inductive; add _supervised, or
           _first_half and then _transductive, for the other protocols.
"""

import ml_collections

from vlm_jax.tasks.segmentation import recipes

_PAPER = {"voc": {"num_steps": 20_000}}


def get_config(variant: str = "") -> ml_collections.ConfigDict:
  """Returns the recipe of a variant."""
  return recipes.get_config("zegclip", variant, _PAPER)
