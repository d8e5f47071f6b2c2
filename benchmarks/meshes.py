"""Compares each task's loss and gradients on 8 simulated devices and on one.

python -m benchmarks.meshes [CONFIG...] [--seed 0]
"""

import argparse
from collections.abc import Iterator, Sequence
import itertools
from typing import Any

import jax
import numpy as np

from benchmarks import common
from vlm_jax import loading
from vlm_jax import sharding
from vlm_jax.data import pipeline
from vlm_jax.training import step as step_lib
from vlm_jax.training import trainer

TOLERANCE = 1e-5
_MESHES = ((8, 1, 1), (2, 2, 2), (1, 8, 1))
_ROWS = 8  # In a microbatch.


def _task(name: str, mesh: Sequence[int], **settings: Any) -> Any:
  sizes = {f"mesh.{k}": v for k, v in zip(sharding.AXES, mesh, strict=True)}
  task = loading.setup(
    common.tiny(name), None, {"dtype": "float32", **sizes, **settings}
  ).task
  task.read(train=True)
  return task


def _gradients(
  task: Any, params: dict, rows: list, mesh: jax.sharding.Mesh
) -> tuple[np.ndarray, float]:
  feed = sharding.Feed(mesh, len(rows), len(rows) // _ROWS)
  frozen, trained = trainer.split(task, params)
  with jax.set_mesh(mesh):
    grads, loss = jax.jit(step_lib.gradients, static_argnums=0)(
      task.loss,
      trained,
      frozen,
      feed.put(pipeline.stack(rows)),
      jax.random.key(0),
    )
  flat = np.concatenate([np.ravel(x) for x in jax.tree.leaves(grads)])
  return flat, float(loss.total)


def compare(
  name: str,
  meshes: Sequence[Sequence[int]],
  microbatches: Sequence[int],
  seed: int = 0,
  **settings: Any,
) -> Iterator[dict[str, Any]]:
  """Yields relative errors, and the share of the weights on one device.

  The settings apply on the meshes only.
  """
  task, rng = _task(name, (-1, 1, 1)), np.random.default_rng(seed)
  start = task.init()
  # Noise, so that no zero-initialised weight hides a fault.
  params = {
    path: np.asarray(x) + rng.normal(0, 0.05, x.shape).astype(x.dtype)
    for path, x in start.items()
  }
  examples = task.examples(start)
  # From the end of the run, when every part of a loss is on.
  first = trainer.num_steps(task.config, examples) * task.config.batch_size
  batches = {
    count: [examples.dataset[first + i]["inputs"] for i in range(count * _ROWS)]
    for count in microbatches
  }
  one = sharding.make_mesh(devices=jax.devices()[:1])
  expected = {n: _gradients(task, params, b, one) for n, b in batches.items()}
  for shape, count in itertools.product(meshes, microbatches):
    other = _task(name, shape, **settings)
    layout = other.layout()
    other.examples(start)  # A loss may depend on them.
    placed = {k: sharding.put(x, layout[k].sharding) for k, x in params.items()}
    grads, loss = _gradients(other, placed, batches[count], other.mesh)
    held = sum(x.addressable_shards[0].data.nbytes for x in placed.values())
    norm = np.linalg.norm(expected[count][0])
    yield dict(
      config=name,
      mesh=shape,
      microbatches=count,
      loss_error=abs(loss / expected[count][1] - 1),
      gradient_error=float(np.linalg.norm(grads - expected[count][0]) / norm),
      weights_share=held / sum(x.nbytes for x in params.values()),
    )


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("configs", nargs="*", default=common.CONFIGS)
  parser.add_argument("--seed", type=int, default=0)
  args = parser.parse_args()
  jax.config.update("jax_platforms", "cpu")
  jax.config.update("jax_num_cpu_devices", 8)
  worst = 0.0
  for name in args.configs:
    for row in compare(name, _MESHES, (1, 2), args.seed):
      common.report(**row)
      worst = np.max([worst, row["loss_error"], row["gradient_error"]])
  assert worst < TOLERANCE, worst


if __name__ == "__main__":
  main()
