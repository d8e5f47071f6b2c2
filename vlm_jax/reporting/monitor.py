"""Follows a training run: the progress bar, TensorBoard and the curves."""

from collections.abc import Mapping
import contextlib
import functools
import os
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tensorboardX import event_file_writer
from tensorboardX import summary
from tensorboardX.proto import event_pb2

from vlm_jax import buckets
from vlm_jax import processes
from vlm_jax.layers import matmul
from vlm_jax.reporting import progress

# A run keeps about this many points, however long it is.
_POINTS = 200


@functools.cache
def matmul_rate(dtype: str) -> float:
  """Measures the FLOPs a second that one device reaches on a large product."""
  side = 1024 if jax.default_backend() == "cpu" else 8192
  # A GPU runs faster on constant data, which draws less power.
  x = jnp.sin(jnp.arange(2.0 * side**2)).reshape(-1, side).astype(dtype)
  product = jax.jit(lambda a, b: matmul.project(a, b, dtype))
  seconds = []
  for _ in range(6):
    start = time.perf_counter()
    product(x, x).block_until_ready()
    seconds.append(time.perf_counter() - start)
  return 8 * side**3 / min(seconds)


class Monitor(contextlib.AbstractContextManager):
  """Averages steps into points, which it appends to `history`."""

  def __init__(
    self,
    folder: buckets.Path,
    history: list[dict[str, float]],
    *,
    step: int,
    num_steps: int,
    ideal_seconds: float,
  ) -> None:
    """Starts after `step`; a step at full speed takes `ideal_seconds`."""
    self._history = history
    self._num_steps = num_steps
    self._ideal_seconds = ideal_seconds
    self._window: list[Mapping[str, float]] = []
    self._writer = None
    if processes.leads():
      folder.mkdir(parents=True, exist_ok=True)
      # The usual writer's thread dies on a full disk, and its queue then hangs.
      self._writer = event_file_writer.EventsWriter(
        os.fspath(folder / "events")
      )
    # This hides any later points of a run that was killed.
    restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
    self._log(step + 1, session_log=restart)
    self._bar = progress.bar(
      None, "Training", total=num_steps, initial=step, unit="step"
    )
    self._since = time.perf_counter()

  def _log(self, step: int, **content: Any) -> None:
    if self._writer:
      event = event_pb2.Event(wall_time=time.time(), step=step, **content)
      self._writer.write_event(event)
      self._writer.flush()

  def record(self, step: int, values: Mapping[str, float]) -> None:
    """Takes a finished step's losses, "examples" and "input_wait" seconds."""
    self._window.append(values)
    self._bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)
    self._bar.update()
    if step % max(self._num_steps // _POINTS, 1) and step < self._num_steps:
      return
    now = time.perf_counter()
    seconds = (now - self._since) / len(self._window)
    point = {k: float(np.mean([v[k] for v in self._window])) for k in values}
    point["examples_per_second"] = point.pop("examples") / seconds
    point["input_wait"] /= seconds
    point["flops_utilisation"] = self._ideal_seconds / seconds
    scalars = [summary.scalar(*item).value[0] for item in point.items()]
    self._log(step, summary={"value": scalars})
    self._history.append({"step": step, **point})
    self._window, self._since = [], now

  def __exit__(self, *_: Any) -> None:
    self._bar.close()
    if self._writer:
      self._writer.close()
