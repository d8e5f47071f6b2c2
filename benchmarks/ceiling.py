"""Prints the share of the matmul rate that DisTime's tower and prefill reach.

python -m benchmarks.ceiling [CONFIG]

The rate is measured again in each round, as a shared host's drifts.
"""

import argparse
from collections.abc import Callable
import statistics
from typing import Any

import jax
import numpy as np

from benchmarks import common
from vlm_jax import loading
from vlm_jax.backbones import video_llm
from vlm_jax.backbones import weights
from vlm_jax.data import frozen
from vlm_jax.data import pipeline
from vlm_jax.layers import precision
from vlm_jax.reporting import monitor
from vlm_jax.training import flops

_ROUNDS = 7


def _measure(job: str, run: Callable, dtype: str, *args: Any) -> Any:
  traced = jax.jit(run).trace(*args)
  work, program = flops.count(traced.jaxpr.jaxpr), traced.lower().compile()
  result = jax.block_until_ready(program(*args))
  rates, shares = [], []
  for _ in range(_ROUNDS):
    rates.append(monitor.matmul_rate.__wrapped__(dtype))
    seconds, _ = common.timed(lambda: jax.block_until_ready(program(*args)))
    shares.append(work / seconds / rates[-1])
  common.report(
    job=job,
    share=statistics.median(shares),
    least=min(shares),
    most=max(shares),
    gflop=work / 1e9,
    ceiling_gflops=statistics.median(rates) / 1e9,
    dtype=dtype,
  )
  return result


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("config", nargs="?", default=common.config("distime"))
  task: Any = loading.setup(parser.parse_args().config, None, {}).task
  tree, llm = weights.unflatten(task.init()), task.model.backbone
  dtype, (size, side) = precision.resolve(task.config.dtype), task.frame_shape
  shape = frozen.images_per_device(size), size, size, 3
  rng = np.random.default_rng(0)
  grids = _measure(
    "tower",
    video_llm.FrameEncoder(llm.config, llm.dtype).apply,
    dtype,
    {"params": tree["backbone"]["vision"]},
    rng.integers(256, size=shape, dtype=np.uint8),
  )
  count, asked = task.config.model.num_frames, [task.prompter.asking("a jump")]
  row = task.packer.asking(
    asked,
    rng.standard_normal((count, side**2, grids.shape[-1]), np.float32),
    np.linspace(0, 1, count),
    task.packer.measure(asked, train=False),
    1,
  )
  _measure(
    "prefill",
    lambda *args: task.model.apply(*args, method="ground"),
    dtype,
    {"params": tree},
    pipeline.stack([row]),
  )


if __name__ == "__main__":
  main()
