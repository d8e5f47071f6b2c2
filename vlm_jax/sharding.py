"""The device mesh and the one table from logical axes to mesh axes."""

from collections.abc import Sequence
import math
from typing import Any

from flax import linen as nn
import jax
from jax import sharding as shd
from jax.experimental import multihost_utils
import numpy as np

from vlm_jax import errors

AXES = ("data", "fsdp", "tensor")

_TABLE: dict[str | None, tuple[str, ...]] = {
  "batch": ("data", "fsdp"),
  "width": ("fsdp",),
  "heads": ("tensor",),
  "mlp": ("tensor",),
  "vocab": ("tensor",),
  None: (),
}


def make_mesh(
  data: int = -1,
  fsdp: int = 1,
  tensor: int = 1,
  devices: Sequence[Any] | None = None,
) -> shd.Mesh:
  """Arranges the devices; `data=-1` takes all that the other axes leave."""
  devices = jax.devices() if devices is None else devices
  count = len(devices)
  if data == -1 and min(fsdp, tensor) > 0:
    data = max(count // (fsdp * tensor), 1)
  if min(data, fsdp, tensor) < 1 or data * fsdp * tensor != count:
    raise errors.UserError(
      f"A mesh of data={data}, fsdp={fsdp} and tensor={tensor} does not fit "
      f"{count} device(s). These do: --config.mesh.data=1 "
      f"--config.mesh.fsdp={count} --config.mesh.tensor=1."
    )
  return shd.Mesh(np.reshape(devices, (data, fsdp, tensor)), AXES)


def local_mesh() -> shd.Mesh:
  """Returns this process's devices, arranged to split batches only."""
  return make_mesh(devices=jax.local_devices())


def batch_shards(mesh: shd.Mesh) -> int:
  """Returns the number of parts that a batch is cut into."""
  return math.prod(mesh.shape[axis] for axis in _TABLE["batch"])


def spec(
  mesh: shd.Mesh | shd.AbstractMesh,
  shape: Sequence[int],
  names: Sequence[str | None],
) -> shd.PartitionSpec:
  """Maps logical names to mesh axes; what does not divide is replicated."""
  parts = []
  for size, name in zip(shape, names, strict=False):
    axes = tuple(a for a in _TABLE[name] if mesh.shape.get(a, 1) > 1)
    ways = math.prod(mesh.shape[axis] for axis in axes)
    parts.append(axes if axes and size % ways == 0 else None)
  return shd.PartitionSpec(*parts)


def replicated(mesh: shd.Mesh) -> shd.NamedSharding:
  return shd.NamedSharding(mesh, shd.PartitionSpec())


def constrain(x: jax.Array, *names: str | None) -> jax.Array:
  """Shards the leading axes of an activation; does nothing without a mesh."""
  mesh = shd.get_abstract_mesh()
  if mesh.size <= 1:
    return x
  return jax.lax.with_sharding_constraint(x, spec(mesh, x.shape, names))


def layout(mesh: shd.Mesh, shapes: Any) -> Any:
  """Adds shardings to the parameter shapes that `jax.eval_shape` gives."""

  def with_sharding(leaf: Any) -> jax.ShapeDtypeStruct:
    names: Sequence[str | None] = ()
    if isinstance(leaf, nn.Partitioned):
      leaf, names = leaf.value, leaf.names
    sharding = shd.NamedSharding(mesh, spec(mesh, leaf.shape, names))
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

  return jax.tree.map(
    with_sharding, shapes, is_leaf=lambda x: isinstance(x, nn.Partitioned)
  )


def put(array: np.ndarray, sharding: shd.Sharding) -> jax.Array:
  """Sends each local device its part of an array that every host holds."""
  return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)


def put_batch(
  mesh: shd.Mesh, batch: Any, names: Sequence[str | None] = ("batch",)
) -> Any:
  """Shards a tree of host arrays whose leading axes have these names."""
  return jax.tree.map(
    lambda x: put(x, shd.NamedSharding(mesh, spec(mesh, x.shape, names))),
    batch,
  )


def to_host(tree: Any) -> Any:
  """Returns whole host copies of arrays; every process must call it."""
  return jax.tree.map(
    lambda x: (
      np.asarray(x)
      if x.is_fully_addressable or x.is_fully_replicated
      else multihost_utils.process_allgather(x, tiled=True)
    ),
    tree,
  )


def localised(mesh: shd.Mesh, params: Any) -> tuple[shd.Mesh, Any]:
  """Returns a mesh of this process's devices, and all the weights on it.

  So each process can predict at its own pace, for its own examples.
  """
  if not mesh.is_multi_process:
    return mesh, params
  devices = jax.local_devices()
  tensor = math.gcd(mesh.shape["tensor"], len(devices))
  fsdp = math.gcd(mesh.shape["fsdp"], len(devices) // tensor)
  local = make_mesh(-1, fsdp, tensor, devices)
  return local, jax.tree.map(
    lambda x: put(to_host(x), shd.NamedSharding(local, x.sharding.spec)), params
  )


class Feed:
  """Places training batches as [microbatches, rows, ...] on a mesh."""

  def __init__(self, mesh: shd.Mesh, size: int, microbatches: int) -> None:
    self._shape = (microbatches, size // microbatches)
    self._sharding = shd.NamedSharding(
      mesh, spec(mesh, self._shape, (None, "batch"))
    )
    places = np.arange(size).reshape(self._shape)
    parts = self._sharding.addressable_devices_indices_map(self._shape)
    # The rows of a batch that this process reads.
    self.rows = np.unique([places[part] for part in parts.values()])

  def put(self, own: Any) -> Any:
    """Takes a tree of this process's rows, stacked."""
    return jax.tree.map(
      lambda x: jax.make_array_from_process_local_data(
        self._sharding,
        x.reshape(self._shape[0], len(x) // self._shape[0], *x.shape[1:]),
        (*self._shape, *x.shape[1:]),
      ),
      own,
    )

  def layout(self, row: Any) -> Any:
    """Returns what `put` would, as shapes, given one row."""
    return jax.tree.map(
      lambda x: jax.ShapeDtypeStruct(
        (*self._shape, *x.shape), x.dtype, sharding=self._sharding
      ),
      jax.eval_shape(lambda: row),
    )
