"""A work directory, which belongs to one run."""

from collections.abc import Iterator, Mapping, Sequence
import contextlib
import hashlib
import importlib.metadata
import json
from typing import Any

import ml_collections

import vlm_jax
from vlm_jax import buckets
from vlm_jax import configuration
from vlm_jax import defaults
from vlm_jax import errors
from vlm_jax import files
from vlm_jax import processes
from vlm_jax import sharding
from vlm_jax.data import feature_cache
from vlm_jax.data import text
from vlm_jax.layers import precision
from vlm_jax.reporting import report
from vlm_jax.training import protocol

_PACKAGES = "jax flax optax orbax-checkpoint grain transformers av".split()


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
  """Describes what tells two runs apart."""
  if old["command"] != new["command"]:
    return [f"it was made by `{old['command']}`"]
  if old["model"] != new["model"]:
    return [f"its --model was {old['model'] or 'not given'}"]
  before, now = (dict(configuration.items(r["config"])) for r in (old, new))
  before = defaults.BEFORE_THEY_EXISTED | before
  changed = [
    f"{key} was {before[key]!r} and is now {now[key]!r}"
    for key in now
    if before.get(key, now[key]) != now[key]
    and not key.startswith(defaults.OPERATIONAL)
  ]
  return changed or [
    f"the contents of its {name} have changed"
    for name, value in new["digests"].items()
    if old["digests"].get(name) != value
  ]


def check(folder: buckets.Path, run: Mapping[str, Any]) -> None:
  """Refuses a folder that holds anything but this run."""
  advice = "Choose another --workdir, or delete this one."
  if folder.is_file():
    raise errors.UserError(f"{folder} is a file. Choose another --workdir.")
  if not (names := buckets.names(folder)):
    return
  path = folder / "config.json"
  old = text.read_json(path) if path.name in names else {}
  if not (isinstance(old, dict) and run.keys() <= old.keys()):
    raise errors.UserError(
      f"{folder} is not empty and holds no run. Choose another --workdir."
    )
  # A run that stopped before it made anything, say at a damaged video.
  if names == {path.name}:
    return
  if differences := _differences(old, run):
    raise errors.UserError(
      f"{folder} holds a different run: {'; '.join(differences[:3])}. {advice}"
    )


def digest(params: protocol.Params) -> str:
  """Returns a fingerprint of weights, reading one tensor at a time."""
  parts = [
    feature_cache.digest({path: sharding.to_host(params[path])})
    for path in sorted(params)
  ]
  return hashlib.sha256("".join(parts).encode()).hexdigest()


def describe(
  command: str,
  config: ml_collections.ConfigDict,
  model: str | None,
  **digests: str,
) -> dict[str, Any]:
  """Returns the identity of a run; `digests` fingerprint its inputs."""
  settings = json.loads(json.dumps(config.to_dict()))
  settings["dtype"] = precision.resolve(config.dtype)
  return dict(command=command, config=settings, model=model, digests=digests)


@contextlib.contextmanager
def _held(folder: buckets.Path, run: Mapping[str, Any]) -> Iterator[None]:
  check(folder, run)
  busy = (
    f"Another process is using {folder}. Wait for it, or choose another "
    "--workdir."
  )
  with files.lock(folder, busy):
    check(folder, run)  # Another run may have come and gone meanwhile.
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    versions["vlm_jax"] = vlm_jax.__version__
    files.write_json(folder / "config.json", {**run, "versions": versions})
    yield


def claim(
  folder: buckets.Path, run: Mapping[str, Any]
) -> contextlib.AbstractContextManager:
  """Holds the folder for this run, and records the run in it."""
  for index, other in enumerate(processes.gather(run)):
    if differences := _differences(other, run):
      raise errors.UserError(
        f"Process {index} has a different run from this one: {differences[0]}."
      )
  return processes.lead_enters(lambda: _held(folder, run))


def write_results(
  folder: buckets.Path,
  config: ml_collections.ConfigDict,
  evaluation: protocol.Evaluation,
  before: Mapping[str, float] | None = None,
  history: Sequence[Mapping[str, float]] = (),
) -> None:
  """Writes the metrics, the predictions and the report."""
  scores: dict[str, Mapping[str, float]] = {"Score": evaluation.metrics}
  if before:
    scores = {"Before training": before, "After": evaluation.metrics}

  def write() -> None:
    files.write_json(folder / "metrics.json", evaluation.metrics)
    for name, content in evaluation.predictions.items():
      files.write(folder / name, content)
    report.write(
      folder / "report.html",
      title=buckets.absolute(folder).name,
      summary=evaluation.summary,
      scores=scores,
      history=history,
      pictures=evaluation.pictures(),
      settings=dict(configuration.items(config)),
    )

  processes.on_lead(write)
