"""Trains the paper's ablations and ours on the large built-in set.

python -m benchmarks.ablations OUT [--steps N] [--rows 0 1 2 3]

The backbone is that of `small_backbone`, so a run takes minutes on a CPU. Every
row has the same data, steps and seed, and learns to ground and to caption.
"""

import argparse
import pathlib

from benchmarks import common
from benchmarks import small_backbone
from vlm_jax.tasks.distime import settings

ROWS = {
  "direct regression": {"direct": True, "reencode": False},
  "distribution": {"evidence": False, "reencode": False},
  "distribution, re-encoding (the paper)": {"evidence": False},
  "with the evidence readout (default)": {},
}
_SHARED = {
  "model.lora.targets": settings.ATTENTION + settings.MLP,
  "model.train_vocabulary": True,
  "data.name": "rendered_moments_large",
  "data.tasks": "ground,caption",
  "batch_size": 8,
  "optimizer.learning_rate": 1e-3,
  "optimizer.warmup_fraction": 0.02,
  "eval_before": False,
}
_SHOWN = (
  "miou",
  "miou_se",
  "r1@0.5",
  "r1@0.7",
  "constant_miou",
  "f1",
  "f1_se",
  "f1_exact_text",
)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("--steps", type=int, default=2500)
  parser.add_argument("--rows", type=int, nargs="+", default=range(len(ROWS)))
  args = parser.parse_args()
  small_backbone.write(args.out / "backbone")
  for index in args.rows:
    name, switches = list(ROWS.items())[index]
    [scores] = common.command(
      "--config=configs/distime.py:tiny",
      f"--config.model.backbone={args.out / 'backbone'}",
      *(f"--config.{key}={value}" for key, value in _SHARED.items()),
      f"--config.num_steps={args.steps}",
      f"--workdir={args.out / str(index)}",
      *(f"--config.model.{key}={value}" for key, value in switches.items()),
    )
    common.report(name=name, **{key: scores[key] for key in _SHOWN})


if __name__ == "__main__":
  main()
