"""DisTime's settings, at the values that suit a small dataset."""

from typing import Any

import ml_collections

from vlm_jax import configuration
from vlm_jax import defaults
from vlm_jax import errors
from vlm_jax.tasks.distime import prompts

ATTENTION = ("query", "key", "value", "out")
MLP = ("gate", "up", "down")
SIGLIP = "google/siglip-base-patch16-224"


def get_config() -> ml_collections.ConfigDict:
  """Returns every setting; docs/settings.md explains them."""
  config = defaults.get_config()
  config.task = "distime"
  config.epochs = 4.0
  config.min_steps = 120
  config.model = dict(
    kind="llm",
    backbone="HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    num_frames=16,
    frame_size=256,
    token_side=2,
    prompts="short",
    num_anchors=33,
    sigma=1.0,
    evidence=True,
    direct=False,
    reencode=True,
    lora=dict(rank=16, alpha=32.0, dropout=0.0, targets=ATTENTION),
    train_vocabulary=False,
    official_frames=False,
    official_missing_newline=False,
  )
  config.data = dict(
    name="rendered_moments",
    root="",
    videos="",
    train_file="",
    val_file="",
    holdout=0.15,
    tasks="",
    mixture=(),
    skip_invalid="none",
    queries_per_row=8,
    absent_queries=1,
    remix=0.5,
    jitter=False,
    cache_features=True,
  )
  config.loss = dict(summed_dfl=False, official_last_second_clip=False)
  config.predict = dict(
    max_spans=5,
    max_new_tokens=128,
    scan_seconds=2.0,
    candidates=3,
    scanner=SIGLIP,
    caption_prompt="",
  )
  return config


def use_paper_recipe(config: ml_collections.ConfigDict) -> None:
  """Changes a config to the paper's model and its optimiser for 1B."""
  configuration.override(
    config,
    {
      "model.backbone": "OpenGVLab/InternVL2_5-1B",
      "model.frame_size": 0,
      "model.token_side": 0,
      "model.prompts": "paper",
      "model.evidence": False,
      "model.lora.dropout": 0.05,
      "model.lora.targets": ATTENTION + MLP,
      "model.train_vocabulary": True,
      "data.absent_queries": 0,
      "data.remix": 0,
      "data.jitter": True,
      "data.cache_features": False,
      "loss.summed_dfl": True,
      "predict.max_spans": 10,
      "predict.max_new_tokens": 1000,
      "predict.scan_seconds": 0,
      "optimizer.learning_rate": 4e-5,
      "optimizer.warmup_fraction": 0.03,
      "epochs": 1,
      "min_steps": 1,
      "batch_size": 128,
      "microbatches": 16,
      "remat": True,
    },
  )


def uses_evidence(model: ml_collections.ConfigDict) -> bool:
  """Direct regression has no distributions for the frames to vote on."""
  return model.kind == "similarity" or (model.evidence and not model.direct)


def of_release(model: str, config: dict[str, Any]) -> dict[str, Any] | None:
  """Returns the settings of the authors' checkpoint, or None for another."""
  if config.get("model_type") != "internvl_chat" or "dec_reg" not in config:
    return None
  if config.get("layer_num", 3) != 3:
    raise errors.UserError(
      f"{model} has time modules of {config['layer_num']} layers; only 3 are "
      "supported."
    )
  paper = get_config()
  use_paper_recipe(paper)
  paper.model.backbone = model
  paper.model.num_anchors = config["dec_reg"] + 1
  paper.model.sigma = float(config.get("enc_sigma", 1))
  paper.model.official_frames = paper.model.official_missing_newline = True
  return {"model": paper.model.to_dict(), "predict": {"max_new_tokens": 1000}}


def check(config: ml_collections.ConfigDict) -> None:
  choice, within = configuration.check_choice, configuration.check_range
  choice(config, "model.kind", "llm", "similarity")
  choice(config, "model.prompts", *prompts.WORDINGS)
  choice(config, "data.tasks", "", "ground", "caption", "ground,caption")
  choice(config, "data.skip_invalid", "none", "train", "all")
  within(config, "model.num_frames", 2, 512)
  within(config, "model.frame_size", 0, 2048)
  within(config, "model.num_anchors", 3, 101)
  within(config, "model.sigma", 1e-3)
  within(config, "model.token_side model.lora.rank", 0, 1024)
  within(config, "model.lora.dropout data.holdout", 0, 0.9)
  within(config, "data.remix", 0, 1)
  within(config, "data.absent_queries", 0, 64)
  within(config, "data.queries_per_row", 1, 256)
  within(config, "predict.max_spans predict.candidates", 1, 100)
  within(config, "predict.max_new_tokens", 1, 4096)
  if config.predict.scan_seconds:
    within(config, "predict.scan_seconds", 0.02)
  if unknown := set(config.model.lora.targets) - {*ATTENTION, *MLP}:
    raise errors.UserError(
      f"model.lora.targets has {unknown.pop()!r}; choose among "
      f"{', '.join(ATTENTION + MLP)}."
    )
  if config.data.jitter and config.data.cache_features:
    raise errors.UserError(
      "data.jitter takes new frames at every step, which would fill the cache. "
      "Add --config.data.cache_features=False."
    )
