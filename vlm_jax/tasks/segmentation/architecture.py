"""Builds the model's description from the settings and the backbone's."""

import dataclasses

import ml_collections

from vlm_jax import errors
from vlm_jax.backbones import image_text
from vlm_jax.tasks.segmentation import heads
from vlm_jax.tasks.segmentation import model
from vlm_jax.tasks.segmentation import tower


def of(
  own: ml_collections.ConfigDict, backbone: image_text.Config
) -> model.Config:
  """Reads the `model` section, and refuses sizes that do not fit together."""
  vision = backbone.vision
  regions = own.regions_per_side if own.head == "clip_rc" else 0
  unit = vision.patch_size * (regions or 1)
  if own.window % unit:
    raise errors.UserError(
      f"model.window is {own.window}, and must be a multiple of {unit}: "
      f"patches have {vision.patch_size} pixels a side"
      + f", and model.regions_per_side is {regions}" * bool(regions)
      + f". {-(-own.window // unit) * unit} would do."
    )
  width = own.head_width or backbone.width
  if width % own.num_heads:
    raise errors.UserError(
      f"model.num_heads is {own.num_heads}, and must divide the head's width, "
      f"{width}."
    )
  if own.official_preprocessing:
    # The releases use ImageNet's statistics, not CLIP's.
    vision = dataclasses.replace(
      vision,
      mean=(0.485, 0.456, 0.406),
      std=(0.229, 0.224, 0.225),
      position_resize="bilinear",
    )
  return model.Config(
    dataclasses.replace(backbone, vision=vision),
    tower.Config(
      own.num_prompts,
      regions,
      pooled_regions=own.regions == "pooled",
      local_last_block=own.residual,
      double_class_token=own.official_double_class_token and vision.class_token,
      dropout=own.dropout,
    ),
    heads.Config(
      width, own.num_heads, own.dropout, own.recovery_depth, own.residual
    ),
    own.residual,
  )
