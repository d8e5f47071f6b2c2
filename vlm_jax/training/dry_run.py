"""Compiles a training step from shapes alone, and says what it costs."""

from typing import Any

import jax
import ml_collections

from vlm_jax import sharding
from vlm_jax.layers import precision
from vlm_jax.training import protocol
from vlm_jax.training import step as step_lib
from vlm_jax.training import trainer


def _gib(tree: Any) -> float:
  """Returns one device's share of some arrays."""
  parts = (
    x.update(shape=x.sharding.shard_shape(x.shape), sharding=None)
    for x in jax.tree.leaves(tree)
  )
  return sum(x.size * x.dtype.itemsize for x in parts) / 2**30


def costs(
  config: ml_collections.ConfigDict,
  task: protocol.Task,
  mesh: jax.sharding.Mesh,
) -> dict[str, Any]:
  """Returns the memory of each device and the FLOPs of a step."""
  layout = task.layout()
  frozen, trained = trainer.split(task, layout)
  examples = task.examples(layout)
  steps = trainer.num_steps(config, examples)
  optimizer = step_lib.make_optimizer(config.optimizer, steps)
  state = step_lib.state_layout(trained, optimizer, mesh)
  feed = sharding.Feed(mesh, config.batch_size, config.microbatches)
  batch = feed.layout(examples.dataset[0]["inputs"])
  step = step_lib.make_step(task.loss, optimizer, state, mesh)
  compiled, flops = step_lib.compiled(
    step, (state, frozen, batch), config, mesh
  )
  memory = dict(
    frozen_gib=_gib(frozen),
    trained_gib=_gib(trained),
    optimizer_gib=_gib(state.opt_state),
    batch_gib=_gib(batch),
    temporary_gib=compiled.memory_analysis().temp_size_in_bytes / 2**30,
  )
  memory["total_gib"] = sum(memory.values())
  return dict(
    devices=mesh.size,
    platform=mesh.devices.flat[0].platform,
    mesh=dict(mesh.shape),
    dtype=precision.resolve(config.dtype),
    steps=steps,
    parameters=sum(x.size for x in layout.values()),
    trained_parameters=sum(x.size for x in trained.values()),
    flops_per_step=flops * mesh.size,
    per_device={name: float(f"{x:.3g}") for name, x in memory.items()},
  )
