"""Mixed-precision products: narrow inputs, float32 results."""

import functools

import jax
import jax.numpy as jnp

DType = jax.typing.DTypeLike

_TILE = 32
_CHUNK = 512
_FEW_ROWS = 32
_BLOCK = 256  # The fewest rows that repay repacking the right operand.
_CACHED = 2**20  # More float32 values than this fall out of a CPU's cache.


def _narrow_on_cpu(dtype: DType) -> bool:
  return jax.default_backend() == "cpu" and jnp.dtype(dtype) == jnp.bfloat16


def _wide_on_cpu(dtype: DType) -> bool:
  return jax.default_backend() == "cpu" and jnp.dtype(dtype) == jnp.float32


def on_one_cpu() -> bool:
  """Whether a loop over rows is safe; a mesh would gather them everywhere."""
  alone = jax.sharding.get_abstract_mesh().size <= 1
  return alone and jax.default_backend() == "cpu"


def _whole(spec: str, a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
  left, right, out = spec.replace("->", ",").split(",")
  order = out
  if _narrow_on_cpu(dtype):
    # XLA can fail at run time unless its left operand is summed along its last
    # axis. With the result's axes in this order, `a` is that operand.
    order = "".join(sorted(out, key=lambda i: (i not in left, i not in right)))
    dtype = jnp.float32 if left[-1] in out else dtype
  # Accelerators round float32 inputs unless they are told not to.
  exact = jnp.dtype(dtype) == jnp.float32
  y = jnp.einsum(
    f"{left},{right}->{order}",
    a.astype(dtype),
    b.astype(dtype),
    preferred_element_type=jnp.float32,
    precision="highest" if exact else None,
  )
  return y if order == out else jnp.einsum(f"{order}->{out}", y)


def _product(spec: str, a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
  """Cuts a long `a` into blocks, as XLA rereads it for every few columns."""
  left, right, out = spec.replace("->", ",").split(",")
  by_rows = a.ndim == b.ndim == 2 and left[0] == out[0] not in right
  rows, width = len(a), a.shape[-1]
  large = a.size >= _CACHED and min(*b.shape, rows) >= 2 * _BLOCK
  if not (by_rows and large and _wide_on_cpu(dtype) and on_one_cpu()):
    return _whole(spec, a, b, dtype)
  count = rows // _BLOCK
  size = -(-rows // count)

  def fill(index: jax.Array, y: jax.Array) -> jax.Array:
    # The last block may overlap the one before it.
    own = jax.lax.dynamic_slice_in_dim(a, index * size, size)
    part = _whole(spec, own, b, dtype)
    return jax.lax.dynamic_update_slice_in_dim(y, part, index * size, 0)

  # Unless it depends on `a`, XLA allocates every layer's result at the start.
  blank = jnp.full((rows, b.size // width), a[0, 0], jnp.float32)
  return jax.lax.fori_loop(0, count, fill, blank)


def _transposed(x: jax.Array) -> jax.Array:
  """Swaps the last two axes in tiles, a form that XLA keeps out of products."""
  *lead, rows, columns = x.shape
  x = jnp.pad(x, [(0, 0)] * len(lead) + [(0, -rows % _TILE), (0, 0)])
  tiles = x.reshape(*lead, -1, _TILE, columns).swapaxes(-1, -2)
  tiles = jax.lax.optimization_barrier(tiles).swapaxes(-2, -3)
  tiles = jax.lax.optimization_barrier(tiles)
  return tiles.reshape(*lead, columns, -1)[..., :rows]


def _in_chunks(a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
  """Maps [M, N] and [M, K] to [N, K], from rows that stay in a CPU's cache."""
  product = functools.partial(_product, "mn,mk->nk", dtype=dtype)
  spare = len(a) % _CHUNK
  return jax.lax.scan(
    lambda total, pair: (total + product(*pair), None),
    product(a[:spare], b[:spare]),
    [x[spare:].reshape(-1, _CHUNK, x.shape[1]) for x in (a, b)],
  )[0]


def over_rows(a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
  """Maps [..., M, N] and [..., M, K] to [..., N, K], as a gradient needs."""
  # A large product repays a transpose, of the narrower side.
  if _narrow_on_cpu(dtype) and a.shape[-2] >= 8 * _TILE:
    if a.shape[-1] > b.shape[-1]:
      return jax.lax.optimization_barrier(over_rows(b, a, dtype)).mT
    a = _transposed(a.astype(dtype))
    return _product("...nm,...mk->...nk", a, b, dtype)
  if on_one_cpu() and a.ndim == 2 and len(a) >= 8 * _CHUNK:
    return _in_chunks(a, b, dtype)
  return _product("...mn,...mk->...nk", a, b, dtype)


def _gradient(spec: str, a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
  left, right, out = spec.replace("->", ",").split(",")
  if left[:-1] == right[:-1] == out[:-2] + left[-2]:
    return over_rows(*((a, b) if out[-1] == right[-1] else (b, a)), dtype)
  return _product(spec, a, b, dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 3))
def einsum(spec: str, a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
  """Contracts two arrays in `dtype`, in the backward pass as well.

  Plain autodiff would multiply the float32 cotangent in float32, at half the
  speed. Every index of `spec` must occur in two of its three terms or more.
  """
  return _product(spec, a, b, dtype)


def _forward(
  spec: str, a: jax.Array, b: jax.Array, dtype: DType
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
  return _product(spec, a, b, dtype), (a, b)


def _backward(
  spec: str, dtype: DType, saved: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
  a, b = saved
  left, right, out = spec.replace("->", ",").split(",")
  return (
    _gradient(f"{out},{right}->{left}", grad, b, dtype).astype(a.dtype),
    _gradient(f"{out},{left}->{right}", grad, a, dtype).astype(b.dtype),
  )


einsum.defvjp(_forward, _backward)


def project(x: jax.Array, weight: jax.Array, dtype: DType) -> jax.Array:
  """Maps [..., K] to float32 [..., N] with a weight of shape [N, K]."""
  rows = x.reshape(-1, x.shape[-1])
  count = len(rows)
  if count == 1:
    # XLA's CPU kernels for one row are up to ten times slower than for two.
    rows = jnp.pad(rows, ((0, 1), (0, 0)))
  if _wide_on_cpu(dtype) and count <= _FEW_ROWS:
    # XLA repacks its right operand at every call, which few rows do not repay.
    out = einsum("nk,mk->nm", weight, rows, dtype)
    out = jax.lax.optimization_barrier(out).T
  else:
    out = einsum("mk,nk->mn", rows, weight, dtype)
  return out[:count].reshape(*x.shape[:-1], len(weight))
