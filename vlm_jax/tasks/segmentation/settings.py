"""Segmentation's settings, at the values that suit a small dataset."""

import pathlib
from typing import Any

import ml_collections

from vlm_jax import configuration
from vlm_jax import defaults
from vlm_jax import errors
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation import release

HEADS = ("zegclip", "clip_rc")
_VOC_PROMPTS = 10


def get_config() -> ml_collections.ConfigDict:
  """Returns every setting; docs/settings.md explains them."""
  config = defaults.get_config()
  config.task = "segmentation"
  config.epochs = 12.0
  config.min_steps = 60
  config.batch_size = 8
  config.model = dict(
    backbone="google/siglip-base-patch16-224",
    checkpoint="",
    head="zegclip",
    residual=True,
    window=224,
    num_prompts=0,
    regions_per_side=2,
    regions="tokens",
    head_width=256,
    num_heads=8,
    dropout=0.0,
    recovery_depth=1,
    templates="varied",
    synonyms=True,
    official_preprocessing=False,
    official_double_class_token=False,
    official_head_init=False,
  )
  config.data = dict(
    name="rendered_shapes",
    root="",
    holdout=0.15,
    unseen="",
    protocol="inductive",
    augment=False,
    cache_images=1000,
    official_label_leaks=False,
  )
  config.loss = dict(
    focal_weight=100.0,
    dice_weight=1.0,
    recovery_weight=0.1,
    unprompted_target=False,
    official_void_negatives=False,
  )
  config.predict = dict(
    scale=1.5,
    stride=0.5,
    seen_bias=0.0,
    background_bias=0.0,
    residual_for_unseen=False,
  )
  return config


def use_paper_recipe(config: ml_collections.ConfigDict) -> None:
  """Changes a config to what the releases do on VOC, but for its length."""
  configuration.override(
    config,
    {
      "model.backbone": "openai/clip-vit-base-patch16",
      "model.residual": False,
      "model.window": 512,
      "model.num_prompts": _VOC_PROMPTS,
      "model.regions_per_side": 4,
      "model.head_width": 0,
      "model.dropout": 0.1,
      "model.templates": "paper_voc",
      "model.synonyms": False,
      "model.official_preprocessing": True,
      "model.official_double_class_token": True,
      "model.official_head_init": True,
      "data.augment": True,
      "data.official_label_leaks": True,
      "loss.recovery_weight": 2,
      "loss.official_void_negatives": True,
      "predict.scale": 1,
      "predict.stride": 426 / 512,
      "predict.seen_bias": 0.1,
      "optimizer.learning_rate": 2e-4,
      "optimizer.decay": "polynomial",
      "optimizer.clip_norm": 0,
      "optimizer.official_decay_norms": True,
      "batch_size": 16,
      "eval_before": False,
    },
  )


def caches(config: ml_collections.ConfigDict, images: int) -> bool:
  """Returns whether the features of this many images are kept on disk."""
  frozen = not (config.model.num_prompts or config.data.augment)
  return frozen and images <= config.data.cache_images


def of_release(model: str, config: dict[str, Any]) -> dict[str, Any] | None:
  """Returns the settings of the authors' checkpoint, or None for another."""
  path = pathlib.Path(model).expanduser()
  if not path.is_file() or (found := release.describe(path)) is None:
    return None
  paper = get_config()
  use_paper_recipe(paper)
  paper.model.update(found, checkpoint=str(path))
  if found["num_prompts"] != _VOC_PROMPTS:
    paper.model.templates = "paper_coco"
  return {"model": paper.model.to_dict(), "predict": paper.predict.to_dict()}


def check(config: ml_collections.ConfigDict) -> None:
  choice, within = configuration.check_choice, configuration.check_range
  choice(config, "model.head", *HEADS)
  choice(config, "model.regions", "tokens", "pooled")
  choice(config, "model.templates", *names.TEMPLATES)
  choice(config, "data.protocol", "inductive", "transductive", "supervised")
  within(config, "model.window", 8, 1024)
  within(config, "model.num_prompts model.head_width", 0, 4096)
  within(config, "model.regions_per_side model.num_heads", 1, 64)
  within(config, "model.recovery_depth", 1, 12)
  within(config, "model.dropout data.holdout", 0, 0.9)
  within(config, "data.cache_images loss.recovery_weight", 0)
  within(config, "loss.focal_weight loss.dice_weight", 0)
  within(config, "predict.scale", 0.25, 8)
  within(config, "predict.stride", 0.1, 1)
  within(config, "predict.seen_bias predict.background_bias", -1, 1)
  model = config.model
  if config.loss.unprompted_target and (
    model.residual or not model.num_prompts or model.head != "clip_rc"
  ):
    raise errors.UserError(
      "loss.unprompted_target is for CLIP-RC with prompts and no residual."
    )
