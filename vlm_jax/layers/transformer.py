"""The one transformer block, and a stack of them."""

from collections.abc import Callable
import dataclasses
import functools

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax import sharding
from vlm_jax.layers import attention
from vlm_jax.layers import linear
from vlm_jax.layers import matmul

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
  "gelu": functools.partial(jax.nn.gelu, approximate=False),
  "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
  "silu": jax.nn.silu,
}

Caches = tuple[attention.KVCache, ...]


@dataclasses.dataclass(frozen=True)
class Config:
  """The shape of a pre-norm transformer."""

  width: int
  depth: int
  num_heads: int
  num_kv_heads: int
  head_dim: int
  mlp_width: int
  norm: str = "layer"  # Or "rms".
  norm_eps: float = 1e-6
  activation: str = "gelu"
  gated_mlp: bool = False
  qkv_bias: bool = True
  bias: bool = True  # Of every other projection.
  branch_scales: bool = False  # A learned scale on each residual branch.
  rope_theta: float | None = None


def norm(config: Config, name: str) -> nn.Module:
  """Returns the config's normalisation layer, which computes in float32."""
  if config.norm == "rms":
    return nn.RMSNorm(config.norm_eps, dtype=jnp.float32, name=name)
  return nn.LayerNorm(config.norm_eps, dtype=jnp.float32, name=name)


class Mlp(nn.Module):
  """The feed-forward branch, plain or gated."""

  config: Config
  lora: linear.Lora | None = None
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(self, x: jax.Array) -> jax.Array:
    config = self.config
    dense = functools.partial(
      linear.Linear, bias=config.bias, lora=self.lora, dtype=self.dtype
    )
    activation = ACTIVATIONS[config.activation]
    y = dense(config.mlp_width, ("mlp", "width"), name="up")(x)
    if config.gated_mlp:
      y *= activation(dense(config.mlp_width, ("mlp", "width"), name="gate")(x))
    else:
      y = activation(y)
    y = sharding.constrain(y, "batch", None, "mlp")
    return dense(config.width, ("width", "mlp"), name="down")(y)


class Block(nn.Module):
  """Attention, then an MLP, each behind a norm on a float32 residual."""

  config: Config
  lora: linear.Lora | None = None
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(
    self,
    x: jax.Array,
    mask: jax.Array | None = None,
    rotation: tuple[jax.Array, jax.Array] | None = None,
    cache: attention.KVCache | None = None,
  ) -> tuple[jax.Array, attention.KVCache | None]:
    config = self.config

    def scaled(branch: jax.Array, name: str) -> jax.Array:
      if not config.branch_scales:
        return branch
      return branch * self.param(name, nn.initializers.ones, (config.width,))

    x = sharding.constrain(x, "batch")
    y, cache = attention.Attention(
      config.num_heads,
      config.num_kv_heads,
      config.head_dim,
      config.qkv_bias,
      config.bias,
      self.lora,
      self.dtype,
      name="attention",
    )(norm(config, "attention_norm")(x), mask, rotation=rotation, cache=cache)
    x += scaled(y, "attention_scale")
    mlp = Mlp(config, self.lora, self.dtype, name="mlp")
    return x + scaled(mlp(norm(config, "mlp_norm")(x)), "mlp_scale"), cache


class Transformer(nn.Module):
  """A stack of blocks, with no final norm.

  The layers are unrolled, which runs faster than a scan, yet one jitted
  function serves them all, so Python traces a block once.
  """

  config: Config
  lora: linear.Lora | None = None
  remat: bool = False
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def __call__(
    self,
    x: jax.Array,
    mask: jax.Array | None = None,
    positions: jax.Array | None = None,
    caches: Caches | None = None,
  ) -> tuple[jax.Array, Caches | None]:
    """Maps x [B, L, D] under mask [B, L, S] at positions [B, L]."""
    config = self.config
    rotation = None
    if config.rope_theta is not None:
      assert positions is not None
      rotation = attention.rotary(positions, config.head_dim, config.rope_theta)
    block = Block(config, self.lora, self.dtype, parent=None)
    init = jax.jit(lambda key: block.init(key, jnp.ones((1, 1, config.width))))
    apply = jax.jit(jax.checkpoint(block.apply) if self.remat else block.apply)
    updated = []
    for index in range(config.depth):
      params = self.variable(
        "params",
        f"layers_{index}",
        lambda: init(self.make_rng("params"))["params"],
      ).value
      rngs = {}
      if self.has_rng("dropout"):
        rngs["dropout"] = self.make_rng("dropout")
      cache = caches[index] if caches else None
      x, cache = apply({"params": params}, x, mask, rotation, cache, rngs=rngs)
      updated.append(cache)
    return x, tuple(updated) if caches else None


def empty_caches(
  config: Config, batch: int, slots: int, dtype: matmul.DType
) -> Caches:
  """Returns a cache of `slots` tokens for every layer."""
  if jax.default_backend() == "cpu":
    # XLA copies a whole bfloat16 buffer on the CPU to update a slice of it.
    dtype = jnp.float32
  zeros = jnp.zeros((batch, config.num_kv_heads, slots, config.head_dim), dtype)
  zeros = sharding.constrain(zeros, "batch", "heads")
  return (attention.KVCache(zeros, zeros, jnp.int32(0)),) * config.depth
