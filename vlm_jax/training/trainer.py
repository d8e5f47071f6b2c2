"""The one training loop."""

from collections.abc import Iterator, Mapping
import contextlib
import math
import signal
import threading
import time
from typing import Any

import jax
import ml_collections
import numpy as np

from vlm_jax import buckets
from vlm_jax import errors
from vlm_jax import processes
from vlm_jax import sharding
from vlm_jax.data import pipeline
from vlm_jax.layers import precision
from vlm_jax.reporting import monitor as monitor_lib
from vlm_jax.reporting import progress
from vlm_jax.training import checkpoints
from vlm_jax.training import export
from vlm_jax.training import protocol
from vlm_jax.training import step as step_lib
from vlm_jax.training import workdir


@contextlib.contextmanager
def _termination() -> Iterator[threading.Event]:
  """Yields an event that SIGTERM sets in place of ending the process."""
  asked = threading.Event()
  with contextlib.ExitStack() as stack:
    if threading.current_thread() is threading.main_thread():
      previous = signal.signal(signal.SIGTERM, lambda *_: asked.set())
      stack.callback(signal.signal, signal.SIGTERM, previous)
    yield asked


def split(task: protocol.Task, params: Mapping[str, Any]) -> tuple[dict, dict]:
  """Returns the frozen weights and the trained ones."""
  frozen = {path: x for path, x in params.items() if not task.trains(path)}
  if len(frozen) == len(params):
    raise errors.UserError("This model has nothing to train; use `eval`.")
  return frozen, {path: x for path, x in params.items() if path not in frozen}


def num_steps(
  config: ml_collections.ConfigDict, examples: protocol.Examples
) -> int:
  steps = math.ceil(config.epochs * examples.per_epoch / config.batch_size)
  return config.num_steps or max(steps, config.min_steps)


class _Run:
  """A run's state, from its start or its latest checkpoint."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    task: protocol.Task,
    params: protocol.Params,
    mesh: jax.sharding.Mesh,
  ) -> None:
    self._config, self._mesh = config, mesh
    self._examples = task.examples(params)
    self._examples.warm()
    self._feed = sharding.Feed(mesh, config.batch_size, config.microbatches)
    self.num_steps = num_steps(config, self._examples)
    self.frozen, trained = split(task, params)
    optimizer = step_lib.make_optimizer(config.optimizer, self.num_steps)
    self.state = step_lib.initial_state(trained, optimizer, config.seed, mesh)
    self._step = step_lib.make_step(task.loss, optimizer, self.state, mesh)
    self.notes: dict[str, Any] = {"history": [], "before": None}

  def _compile(self, batch: Any) -> tuple[Any, float]:
    """Returns the step, and its seconds at the devices' full speed."""
    args = self.state, self.frozen, self._feed.put(batch["inputs"])
    compiled, flops = step_lib.compiled(
      self._step, args, self._config, self._mesh
    )
    rate = monitor_lib.matmul_rate(precision.resolve(self._config.dtype))
    return compiled, flops / rate

  def _read(self, step: int, values: Any, ids: np.ndarray) -> dict[str, float]:
    values = {name: float(x) for name, x in jax.device_get(values).items()}
    if not all(map(math.isfinite, values.values())):
      each = dict.fromkeys(np.concatenate(processes.gather(ids)).tolist())
      names = "; ".join(map(self._examples.describe, list(each)[:8]))
      raise errors.UserError(
        f"The loss or its gradient is not finite at step {step}, on {names}. "
        "That step was not saved. Lower optimizer.learning_rate or check those "
        "examples."
      )
    return values

  def finish(self, store: checkpoints.Checkpoints, logs: buckets.Path) -> None:
    """Runs the remaining steps."""
    start, end = int(self.state.step), self.num_steps
    if start == end:
      return
    save_every = min(self._config.checkpoint_every, max(end // 4, 1))
    batches = pipeline.training_batches(
      self._examples.dataset,
      self._config.batch_size,
      range(start, end),
      self._feed.rows,
    )
    with contextlib.ExitStack() as stack:
      stack.callback(batches.close)
      batch = next(batches)
      train_step, ideal_seconds = self._compile(batch)
      terminated = stack.enter_context(_termination())
      processes.gather(None)  # All have compiled, and all will hear SIGTERM.
      monitor = stack.enter_context(
        monitor_lib.Monitor(
          logs,
          self.notes["history"],
          step=start,
          num_steps=end,
          ideal_seconds=ideal_seconds,
        )
      )
      running, waited = [], 0.0
      for step in range(start + 1, end + 1):
        # Asked before the step, so that the answer need not wait for it.
        agreed = processes.anyone(self._mesh, terminated.is_set())
        self.state, values = train_step(
          self.state, self.frozen, self._feed.put(batch["inputs"])
        )
        running.append((step, values | {"input_wait": waited}, batch["id"]))
        stop = bool(agreed)
        save = stop or step % save_every == 0 or step == end
        # Results are read one step late, so the devices never wait for us.
        while len(running) > (0 if save else 1):
          monitor.record(running[0][0], self._read(*running.pop(0)))
        if save:
          store.save(self.state, self.notes)
        if stop:
          progress.say(f"Saving step {step}; the same command resumes.")
          raise SystemExit(128 + signal.SIGTERM)
        asked = time.perf_counter()
        batch = next(batches, None)
        waited = time.perf_counter() - asked


def train(
  config: ml_collections.ConfigDict,
  task: protocol.Task,
  params: protocol.Params,
  mesh: jax.sharding.Mesh,
  folder: buckets.Path,
) -> protocol.Evaluation:
  """Trains or resumes in a claimed work directory, then exports and scores."""
  run = _Run(config, task, params, mesh)
  with checkpoints.Checkpoints(folder / "checkpoints") as store:
    if saved := store.restore(run.state):
      run.state, run.notes = saved
      progress.say(f"Resuming from step {run.state.step} of {run.num_steps}.")
    elif config.eval_before:
      run.notes["before"] = task.evaluate(params).metrics
    run.finish(store, folder / "tensorboard")
  params = run.frozen | run.state.params
  export.write(folder / "model", config, task, params)
  evaluation = task.evaluate(params)
  workdir.write_results(folder, config, evaluation, **run.notes)
  return evaluation
