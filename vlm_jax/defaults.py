"""The settings that every task has."""

import ml_collections


def get_config() -> ml_collections.ConfigDict:
  """Returns the trainer's settings; a task adds `model`, `data` and more."""
  config = ml_collections.ConfigDict()
  config.task = ""
  config.seed = 0
  config.num_steps = 0  # With 0, the longer of `epochs` and `min_steps`.
  config.epochs = 1.0
  config.min_steps = 1
  config.batch_size = 4  # Per step, over all devices and microbatches.
  config.microbatches = 1
  config.optimizer = dict(
    name="adamw",
    learning_rate=1e-3,
    rate_factors=(),  # Pairs of a part of weights' paths and a factor.
    warmup_fraction=0.1,
    decay="cosine",
    changes=(),  # Of "steps": pairs of a share of the run and a factor.
    schedule_steps=0,  # With 0, the run's. More stops part of the way down.
    weight_decay=0.01,
    official_decay_norms=False,
    clip_norm=1.0,
  )
  # Of products and frozen weights: "bfloat16", "float32" or the faster one.
  config.dtype = "auto"
  config.remat = False
  config.mesh = dict(data=-1, fsdp=1, tensor=1)
  config.checkpoint_every = 500  # Or a quarter of the run, if that is less.
  config.eval_before = True
  return config


# These change how a run is carried out and not what it computes, so they may
# differ when it resumes.
OPERATIONAL = ("mesh.", "remat", "checkpoint_every")

# What a stored run did if it lacks one of these settings. Any other that it
# lacks has a default that changes nothing.
BEFORE_THEY_EXISTED = {"model.scene": "keep"}
