"""Moves weights between checkpoints and parameter trees."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
import dataclasses
import functools
import pathlib
from typing import Any

from flax import linen as nn
from flax import traverse_util
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from vlm_jax import errors
from vlm_jax import sharding
from vlm_jax.data import pickled
from vlm_jax.data import pipeline

# Tensor names to functions that read them, one at a time.
Checkpoint = dict[str, Callable[[], np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Entry:
  """One row of a name table: a checkpoint tensor and our parameters in it."""

  theirs: str
  ours: tuple[str, ...]  # Several if it stacks them along its first axis.
  shape: tuple[int, ...] | None = None  # Its shape, if ours is a reshape.
  groups: int = 1  # How many times the stacked parts take turns.


def tensor(theirs: str, ours: str, *shape: int) -> Entry:
  return Entry(theirs, (ours,), shape or None)


def linear(
  theirs: str, *ours: str, bias: bool = True, groups: int = 1
) -> list[Entry]:
  """Returns the rows of a linear layer, or of several fused into one."""
  return [
    Entry(f"{theirs}.{part}", tuple(f"{o}/{part}" for o in ours), None, groups)
    for part in (("weight", "bias") if bias else ("weight",))
  ]


def norm(theirs: str, ours: str, bias: bool = True) -> list[Entry]:
  rows = [tensor(f"{theirs}.weight", f"{ours}/scale")]
  return rows + [tensor(f"{theirs}.bias", f"{ours}/bias")] * bias


def open_checkpoint(files: Iterable[pathlib.Path]) -> Checkpoint:
  """Lists the tensors of safetensors files without reading them."""
  checkpoint: Checkpoint = {}
  for path in files:
    try:
      # If it were mapped, the pages already read would stay in memory.
      file = safetensors.safe_open(path, "numpy", backend="pread")
    except (OSError, safetensors.SafetensorError) as error:
      raise errors.UserError(f"Cannot read {path}: {error}.") from error
    names = file.keys()
    checkpoint |= {n: functools.partial(file.get_tensor, n) for n in names}
  return checkpoint


def open_folder(folder: pathlib.Path) -> Checkpoint:
  """Lists the tensors of a model in the Hugging Face layout."""
  if files := sorted(folder.glob("model*.safetensors")):
    return open_checkpoint(files)
  if files := sorted(folder.glob("pytorch_model*.bin")):
    return {k: v for path in files for k, v in pickled.tensors(path).items()}
  raise errors.UserError(
    f"{folder} has no model*.safetensors or pytorch_model*.bin."
  )


def layout(
  mesh: jax.sharding.Mesh,
  shapes: Mapping[str, Any],
  dtype: jax.typing.DTypeLike,
  trains: Callable[[str], bool] = lambda path: False,
) -> dict[str, jax.ShapeDtypeStruct]:
  """Shards parameters' shapes, and gives frozen matrices the `dtype`."""
  matrices = ("/weight", "/embedding", "/head")
  return {
    path: shape.update(dtype=jnp.dtype(dtype))
    if path.endswith(matrices) and not trains(path)
    else shape
    for path, shape in sharding.layout(mesh, shapes).items()
  }


def _some(names: Iterable[str]) -> str:
  names = sorted(names)
  more = f" and {len(names) - 3} more" if len(names) > 3 else ""
  return ", ".join(names[:3]) + more


def check_names(stored: Set[str], known: Set[str]) -> None:
  """Refuses a checkpoint with a tensor too few or too many."""
  if missing := known - stored:
    raise errors.UserError(f"The checkpoint lacks {_some(missing)}.")
  if extra := stored - known:
    raise errors.UserError(
      f"The checkpoint has tensors that its config does not explain: "
      f"{_some(extra)}."
    )


def load(
  checkpoint: Checkpoint,
  table: Sequence[Entry],
  layout: Mapping[str, jax.ShapeDtypeStruct],
) -> dict[str, jax.Array]:
  """Reads a checkpoint straight into its shards, a few tensors at a time.

  Args:
    checkpoint: The tensors.
    table: Where each belongs.
    layout: The shape, dtype and sharding of each parameter, by path.

  Returns:
    The parameters that the table names, by path.
  """
  check_names(checkpoint.keys(), {entry.theirs for entry in table})

  def place(entry: Entry) -> dict[str, jax.Array]:
    targets = [layout[path] for path in entry.ours]
    rows = [target.shape[0] for target in targets]
    stacked = (sum(rows), *targets[0].shape[1:])
    expected = stacked if entry.shape is None else entry.shape
    array = checkpoint[entry.theirs]()
    if array.shape != expected:
      raise errors.UserError(
        f"The checkpoint's {entry.theirs} has shape {array.shape}, but its "
        f"config implies {expected}."
      )
    cuts = np.cumsum([target.size // entry.groups for target in targets])
    parts = np.split(array.reshape(entry.groups, -1), cuts[:-1], axis=1)
    params = {}
    for path, target, part in zip(entry.ours, targets, parts, strict=True):
      part = part.reshape(target.shape).astype(target.dtype, copy=False)
      params[path] = sharding.put(part, target.sharding)
    return params

  placed = pipeline.ahead(place, table)
  return {path: x for params in placed for path, x in params.items()}


def complete(
  create: Callable[[jax.Array, dict[str, jax.Array]], Mapping[str, Any]],
  layout: Mapping[str, jax.ShapeDtypeStruct],
  loaded: dict[str, jax.Array],
  seed: int,
) -> dict[str, jax.Array]:
  """Adds the parameters that were not loaded, from `create(key, loaded)`."""
  missing = {path: s for path, s in layout.items() if path not in loaded}
  if not missing:
    return loaded

  def wanted(key: jax.Array, loaded: dict[str, jax.Array]) -> Any:
    fresh = nn.unbox(create(key, loaded))
    return {path: fresh[path].astype(s.dtype) for path, s in missing.items()}

  shardings = {path: shape.sharding for path, shape in missing.items()}
  # This generator compiles many times faster than the default one.
  key = jax.random.key(seed, impl="rbg")
  return loaded | jax.jit(wanted, out_shardings=shardings)(key, loaded)


def on_local_devices(
  create: Callable[[jax.Array], Mapping[str, Any]],
  dtype: str,
  read: Callable[[Any], dict[str, jax.Array]] | None,
) -> dict[str, jax.Array]:
  """Returns a frozen model's parameters, from `read(layout)` or at random."""
  shapes = jax.eval_shape(create, jax.random.key(0))
  placed = layout(sharding.local_mesh(), shapes, dtype)
  if read:
    return read(placed)
  return complete(lambda key, _: create(key), placed, {}, 0)


def dump(
  params: Mapping[str, Any], table: Sequence[Entry]
) -> dict[str, np.ndarray]:
  """Returns parameters under the checkpoint's names: the inverse of `load`."""
  tensors = {}
  for entry in table:
    parts = [np.asarray(params[path]) for path in entry.ours]
    joined = np.concatenate([p.reshape(entry.groups, -1) for p in parts], 1)
    tensors[entry.theirs] = joined.reshape(
      (-1, *parts[0].shape[1:]) if entry.shape is None else entry.shape
    )
  return tensors


def under(module: str, table: Iterable[Entry]) -> list[Entry]:
  """Returns the table of a model that is a submodule of another."""
  return [
    dataclasses.replace(e, ours=tuple(f"{module}/{path}" for path in e.ours))
    for e in table
  ]


def save(tensors: dict[str, np.ndarray], path: pathlib.Path) -> None:
  """Writes a safetensors file with the permissions of any other new file."""
  path.touch()
  mode = path.stat().st_mode
  try:
    safetensors.numpy.save_file(tensors, path, {"format": "pt"})
  except safetensors.SafetensorError as error:
    cause = str(error).rpartition(": ")[2]
    raise errors.UserError(f"Cannot write {path}: {cause}.") from error
  path.chmod(mode)  # The library leaves it readable by its owner alone.


def own_table(paths: Iterable[str]) -> list[Entry]:
  """Returns the table of a checkpoint that uses our own names."""
  return [tensor(path, path) for path in paths]


def flatten(params: Mapping[str, Any]) -> dict[str, Any]:
  return traverse_util.flatten_dict(params, sep="/")


def unflatten(params: Mapping[str, Any]) -> dict[str, Any]:
  return traverse_util.unflatten_dict(params, sep="/")


def within(prefix: str, params: Mapping[str, Any]) -> dict[str, Any]:
  """Returns the parameters whose paths have a prefix, without it."""
  return {
    path.removeprefix(prefix): value
    for path, value in params.items()
    if path.startswith(prefix)
  }
