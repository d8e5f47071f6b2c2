"""Attention kernels, one per kind of device, and the choice between them.

All take queries [B, H, L, d], keys and values [B, G, S, d] with G dividing H,
and a boolean mask [B, L, S] or None; all return float32 [B, H, L, d].
"""

from collections.abc import Callable
import functools
from typing import Any

import jax
import jax.numpy as jnp

from vlm_jax import sharding
from vlm_jax.layers import dropout
from vlm_jax.layers import matmul

Kernel = Callable[..., jax.Array]  # Anything with the signature of `attend`.

# Shorter queries, such as decoding steps, gain nothing from a fused kernel.
_MIN_FUSED_LENGTH = 128
_TPU_BLOCK = 128
# Scores per head from which a CPU is faster taking one head at a time.
_CPU_CACHE_SCORES = 512 * 512
_HIDDEN = -1e30
_AGAINST, _MIX = "...ld,...sd->...ls", "...ls,...sd->...ld"


def attend(
  q: jax.Array,
  k: jax.Array,
  v: jax.Array,
  mask: jax.Array | None,
  dtype: matmul.DType,
) -> jax.Array:
  """Runs the fastest kernel that this device, dtype and shape allow."""
  length, head_dim = q.shape[2:]
  if jnp.dtype(dtype) == jnp.bfloat16 and length >= _MIN_FUSED_LENGTH:
    aligned = head_dim % fused_head_multiple() == 0
    if jax.default_backend() == "tpu" and aligned:
      return splash(q, k, v, mask, dtype)
    even = mask is None or length % 2 == k.shape[2] % 2 == 0
    if _has_cudnn_flash() and aligned and head_dim <= 128 and even:
      return cudnn(q, k, v, mask, dtype)
  return xla(q, k, v, mask, dtype)


def fused_head_multiple() -> int:
  """Returns what the size of a head must be a multiple of to run fastest."""
  return 64 if jax.default_backend() == "tpu" else 8


def _has_cudnn_flash() -> bool:
  device = jax.local_devices()[0]
  return (
    "cuda" in device.client.platform_version
    and float(device.compute_capability) >= 8
  )


def xla(
  q: jax.Array,
  k: jax.Array,
  v: jax.Array,
  mask: jax.Array | None,
  dtype: matmul.DType,
  *,
  key: jax.Array | None = None,
  rate: float = 0.0,
  bias: jax.Array | None = None,
) -> jax.Array:
  """Batched products, with the heads of a group folded into the rows.

  Given a random key, it drops attention weights at this rate. A bias
  [B or 1, H, L, S] is added to the scores.
  """
  batch, heads, length, head_dim = q.shape
  groups, keys = k.shape[1:3]
  rows = (q * head_dim**-0.5).reshape(batch, groups, -1, head_dim)
  large = length * keys >= _CPU_CACHE_SCORES
  if jax.default_backend() == "cpu" and large and bias is None:
    # An axis of size 1 would make XLA's sums many times slower.
    by_group = [x.swapaxes(0, 1) if batch > 1 else x[0] for x in (rows, k, v)]
    each = None if key is None else jax.random.split(key, groups)
    out = _in_turn(dtype, rate, *by_group, mask, each)
    out = out.swapaxes(0, 1) if batch > 1 else out
  else:
    if bias is not None:
      bias = bias.reshape(len(bias), groups, -1, keys)
    out, _ = _weigh(dtype, rate, rows, k, v, mask, key, bias)
  return out.reshape(batch, heads, length, head_dim)


def _weigh(
  dtype: matmul.DType,
  rate: float,
  rows: jax.Array,
  k: jax.Array,
  v: jax.Array,
  mask: jax.Array | None,
  key: jax.Array | None,
  bias: jax.Array | None = None,
  stored: matmul.DType = jnp.float32,
) -> tuple[jax.Array, jax.Array]:
  """Returns the result, and the log of each row's sum of `stored` weights."""
  scores = matmul.einsum(_AGAINST, rows, k, dtype)
  if bias is not None:
    scores += bias
  if mask is not None:
    by_head = scores.reshape(len(mask), -1, *mask.shape[1:])
    scores = jnp.where(mask[:, None], by_head, _HIDDEN).reshape(scores.shape)
  peak = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
  weights = jnp.exp(scores - peak).astype(stored)
  total = weights.sum(-1, keepdims=True, dtype=jnp.float32)
  out = matmul.einsum(_MIX, dropout.apply(weights, key, rate), v, dtype)
  # Dividing the product touches d numbers a row instead of S.
  return out / total, peak + jnp.log(total)


def _forward(dtype: matmul.DType, rate: float, *args: Any) -> tuple[Any, Any]:
  *arrays, mask, keys = args

  def one(each: tuple) -> tuple[jax.Array, jax.Array]:
    (rows, k, v), key = each
    return _weigh(dtype, rate, rows, k, v, mask, key, stored=dtype)

  out, logs = jax.lax.map(one, (arrays, keys))
  return out, (*args, out, logs)


def _backward(
  dtype: matmul.DType, rate: float, saved: tuple, grad: jax.Array
) -> tuple:
  """Scores again, keys by rows, so that only one product is over rows."""
  *arrays, mask, keys, out, logs = saved
  product = functools.partial(matmul.einsum, dtype=dtype)
  if mask is not None:
    mask = jnp.tile(mask.mT, out.shape[-2] // mask.shape[1])
    mask = mask if len(mask) > 1 else mask[0]

  def one(each: tuple) -> tuple[jax.Array, ...]:
    (rows, k, v), key, grad, logs, mean = each
    weights = jnp.exp(product(_AGAINST, k, rows) - logs).astype(dtype)
    if mask is not None:
      weights = jnp.where(mask, weights, 0)
    kept = dropout.apply(jnp.ones(weights.mT.shape), key, rate).mT
    scores = weights * (kept * product(_AGAINST, v, grad) - mean)
    return (
      matmul.over_rows(scores, k, dtype),
      product(_MIX, scores, rows),
      product(_MIX, weights * kept, grad),
    )

  means = jnp.sum(out * grad, -1, keepdims=True)
  return *jax.lax.map(one, (arrays, keys, grad, logs.mT, means.mT)), None, None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _in_turn(dtype: matmul.DType, rate: float, *args: Any) -> jax.Array:
  """Is `_weigh` for one group at a time, with no scores kept."""
  return _forward(dtype, rate, *args)[0]


_in_turn.defvjp(_forward, _backward)


def cudnn(
  q: jax.Array,
  k: jax.Array,
  v: jax.Array,
  mask: jax.Array | None,
  dtype: matmul.DType,
) -> jax.Array:
  """cuDNN flash attention, for Ampere and later GPUs."""
  q, k, v = (x.swapaxes(1, 2).astype(dtype) for x in (q, k, v))
  out = jax.nn.dot_product_attention(
    q,
    k,
    v,
    mask=None if mask is None else mask[:, None],
    implementation="cudnn",
  )
  return out.swapaxes(1, 2).astype(jnp.float32)


def splash(
  q: jax.Array,
  k: jax.Array,
  v: jax.Array,
  mask: jax.Array | None,
  dtype: matmul.DType,
  *,
  interpret: bool = False,
) -> jax.Array:
  """The Pallas splash kernel for TPUs, which skips fully masked blocks."""
  # Imported here: Pallas is slow to import and only a TPU needs it.
  from jax.experimental.pallas.ops.tpu import splash_attention

  batch, _, length, head_dim = q.shape
  if mask is None:
    mask = jnp.ones((batch, length, k.shape[2]), bool)

  def pad(x: jax.Array, axis: int, mode: str = "constant") -> jax.Array:
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, -x.shape[axis] % _TPU_BLOCK)
    return jnp.pad(x, widths, mode)

  # Added rows copy the last row's mask: a row with no key would be 0 / 0.
  mask = pad(pad(mask, 2), 1, "edge")
  q, k, v = (pad(x.astype(dtype), 2) for x in (q * head_dim**-0.5, k, v))

  def one(args: tuple[jax.Array, ...]) -> jax.Array:
    kernel = splash_attention.make_splash_mha_single_device(
      args[3][None], interpret=interpret
    )
    # JAX makes this flag an array, and then fails to branch on it under jit.
    kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=True)
    return kernel(*args[:3])

  run = functools.partial(jax.lax.map, one)
  mesh = jax.sharding.get_abstract_mesh()
  if mesh.size > 1:
    # XLA cannot partition a Pallas call, so each device gets its own part.
    heads = sharding.spec(mesh, k.shape, ("batch", "heads"))
    rows = sharding.spec(mesh, mask.shape, ("batch",))
    run = jax.shard_map(
      run,
      in_specs=((heads, heads, heads, rows),),
      out_specs=heads,
      check_vma=False,
    )
  return run((q, k, v, mask))[:, :, :length].astype(jnp.float32)
