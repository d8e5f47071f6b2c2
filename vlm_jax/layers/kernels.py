"""Attention kernels, one per kind of device, and the choice between them.

All take queries [B, H, L, d], keys and values [B, G, S, d] with G dividing H,
and a boolean mask [B, L, S] or None; all return float32 [B, H, L, d].
"""

from collections.abc import Callable
import functools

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

  def weigh(
    rows: jax.Array, k: jax.Array, v: jax.Array, key: jax.Array | None
  ) -> jax.Array:
    scores = matmul.einsum("bgld,bgsd->bgls", rows, k, dtype)
    if bias is not None:
      scores += bias.reshape(len(bias), groups, -1, keys)
    if mask is not None:
      by_head = scores.reshape(*scores.shape[:2], -1, length, keys)
      scores = jnp.where(mask[:, None, None], by_head, -1e30)
      scores = scores.reshape(*rows.shape[:3], keys)
    peak = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    weights = jnp.exp(scores - peak)
    # Dividing the product touches d numbers a row instead of S.
    kept = dropout.apply(weights, key, rate)
    out = matmul.einsum("bgls,bgsd->bgld", kept, v, dtype)
    return out / weights.sum(-1, keepdims=True)

  large = length * keys >= _CPU_CACHE_SCORES
  if jax.default_backend() == "cpu" and large and bias is None:
    by_group = [jnp.moveaxis(x, 1, 0)[:, :, None] for x in (rows, k, v)]
    each = None if key is None else jax.random.split(key, groups)
    # Scoring again for the gradient is faster than storing every head's scores.
    out = jax.lax.map(jax.checkpoint(lambda x: weigh(*x)), (*by_group, each))
    out = jnp.moveaxis(out, 0, 1)
  else:
    out = weigh(rows, k, v, key)
  return out.reshape(batch, heads, length, head_dim)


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
