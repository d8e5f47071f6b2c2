"""Variational DropPath: train a template, rank its strategies, ship one.

python -m vlm_jax.main --config=configs/droppath.py
python -m vlm_jax.main search --config=configs/droppath.py

With no variant, ResNet-18 learns to see motion in built-in clips, or in
`--config.data.name=NAME --config.data.root=DIR`. docs/results.md has the
measured scores and times, and docs/droppath.md the published ones.

  tiny             Small random weights; no download.
  DATASET          The paper's DenseNet-121 template, for accelerators: ssv1,
                   ssv2, kinetics400 or ucf101.
  DATASET_NETWORK  The paper's fixed strategy on resnet50, resnext50,
                   resnext101 or mobilenetv2.
"""

import ml_collections

from vlm_jax import configuration
from vlm_jax.tasks.droppath import settings

# The paper's lambda and its fixed strategy.
_DATASETS = {
  "ssv1": (250, "opt_something"),
  "ssv2": (50, "opt_something"),
  "kinetics400": (10, "opt_kinetics"),
  "ucf101": (50, "S+ST"),
}
_NETWORKS = {
  "": "timm/densenet121.tv_in1k",
  "resnet50": "timm/resnet50.tv_in1k",
  "resnext50": "timm/resnext50_32x4d.tv_in1k",
  "resnext101": "timm/resnext101_32x8d.tv_in1k",
  "mobilenetv2": "timm/mobilenetv2_100.ra_in1k",
}
_TINY = {
  "model.backbone": "tiny",
  "min_steps": 400,
  "model.num_frames": 4,
  "model.stride": 4,
  "model.scene": "keep",
  "model.size": 32,
  "data.name": "rendered_motion_tiny",
  "optimizer.learning_rate": 1e-2,
  "optimizer.rate_factors": (),
  "search.draws": 12,
  "predict.num_clips": 2,
}


def _paper(dataset: str, network: str) -> dict:
  weight_reg, strategy = _DATASETS[dataset]
  kinetics, something = dataset == "kinetics400", dataset.startswith("ss")
  epochs, drops = (110, (40, 80)) if kinetics else (90, (40, 60, 80))
  # A template first trains without gates, and then its rate starts again.
  ungated = 0 if network else 50
  changes = [(30, 0.1), (40, 0.1), (50, 100)] if ungated else []
  changes += [(ungated + epoch, 0.1) for epoch in drops]
  epochs += ungated
  halved = network == "mobilenetv2" or (network and not something)
  return {
    "epochs": epochs,
    "batch_size": 64 if kinetics else 32,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.01 if kinetics else 0.005,
    "optimizer.rate_factors": (),
    "optimizer.warmup_fraction": 0,
    "optimizer.decay": "steps",
    "optimizer.changes": [(at / epochs, factor) for at, factor in changes],
    "optimizer.weight_decay": 0,
    "optimizer.clip_norm": 0,
    "model.backbone": _NETWORKS[network],
    "model.strategy": strategy if network else "",
    "model.temporal_init": "mean",
    "model.train_2d": True,
    "model.stem_frames": 5,
    "model.time_strides": (2 if halved else 1, 1, 1),
    "model.pooled_shortcuts": True,
    "model.gate_head": True,
    "model.num_frames": 32,
    "model.fps": 0,
    "model.stride": 1,
    "model.size": 256,
    "model.scene": "keep",
    "data.name": dataset,
    "data.ranking_share": 0.1 if dataset == "ucf101" else 0.03,
    "data.scales": (1,) if something else (1, 1.125, 1.25),
    "loss.ungated_epochs": ungated,
    "loss.weight_reg": weight_reg,
    "loss.dropout": 0.5,
    "loss.weight_decay": 5e-4,
    "predict.num_clips": 2,
  }


def get_config(variant: str = "") -> ml_collections.ConfigDict:
  """Returns the recipe of a variant."""
  config = settings.get_config()
  dataset, _, network = variant.partition("_")
  if variant == "tiny":
    configuration.override(config, _TINY)
  elif dataset in _DATASETS and network in _NETWORKS:
    configuration.override(config, _paper(dataset, network))
  elif variant:
    raise ValueError(
      f"No variant {variant!r}; use tiny or one of {', '.join(_DATASETS)}, "
      f"alone or with _{', _'.join(list(_NETWORKS)[1:])}."
    )
  return config.lock()
