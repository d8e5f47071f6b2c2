"""Times resuming each `:tiny` run at step 10 and at step 100,000.

python -m benchmarks.resuming OUT [CONFIG...] [--rounds 2]

A run of 200,000 steps is stopped at once, and its checkpoint is saved again
under each step. A time runs from the start of the process until it has read
its first batch and is ready to train.
"""

import argparse
import pathlib
import statistics
import subprocess
import time

from benchmarks import common
from vlm_jax import loading
from vlm_jax.training import checkpoints
from vlm_jax.training import step as step_lib
from vlm_jax.training import trainer

_SETTINGS = {"num_steps": 200_000, "eval_before": False}
_STEPS = (10, 100_000)


def _like(name: str) -> step_lib.State:
  setup = loading.setup(common.tiny(name), None, _SETTINGS, train=True)
  setup.task.read(train=True)
  _, trained = trainer.split(setup.task, setup.task.init())
  optimizer = step_lib.make_optimizer(setup.config.optimizer, max(_STEPS))
  return step_lib.initial_state(trained, optimizer, 0, setup.mesh)


def _move(folder: pathlib.Path, like: step_lib.State, step: int) -> None:
  with checkpoints.Checkpoints(folder / "checkpoints") as store:
    state, notes = store.restore(like)
    store.save(state.replace(step=state.step * 0 + step), notes)


def _seconds(flags: list[str], folder: pathlib.Path, step: int) -> float:
  start = time.time()
  process = common.start(*flags, stderr=subprocess.PIPE)
  ready = common.until_training(process, folder)
  process.kill()
  _, messages = process.communicate()
  assert f"Resuming from step {step} of" in messages, messages
  assert process.returncode < 0, messages  # It had not ended by itself.
  return ready - start


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("out", type=pathlib.Path)
  parser.add_argument("configs", nargs="*", default=common.CONFIGS)
  parser.add_argument("--rounds", type=int, default=2)
  args = parser.parse_args()
  for name in args.configs:
    folder = args.out / name
    flags = [f"--config={common.tiny(name)}", f"--workdir={folder}"]
    flags += [f"--config.{key}={value}" for key, value in _SETTINGS.items()]
    process = common.start(*flags)
    common.until_training(process, folder)
    process.terminate()
    process.communicate()
    like, medians = _like(name), {}
    for step in _STEPS:
      _move(folder, like, step)
      medians[f"seconds_at_{step}"] = statistics.median(
        _seconds(flags, folder, step) for _ in range(args.rounds)
      )
    common.report(config=name, **medians)


if __name__ == "__main__":
  main()
