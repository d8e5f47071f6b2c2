"""The one transformer block, and a stack of them."""

from collections.abc import Callable, Sequence
import dataclasses
import functools
from typing import Any

from flax import linen as nn
import jax
import jax.numpy as jnp

from vlm_jax import sharding
from vlm_jax.layers import attention
from vlm_jax.layers import dropout
from vlm_jax.layers import kernels
from vlm_jax.layers import linear
from vlm_jax.layers import matmul

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
  "gelu": functools.partial(jax.nn.gelu, approximate=False),
  "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
  "gelu_sigmoid": lambda x: x * jax.nn.sigmoid(1.702 * x),
  "relu": jax.nn.relu,
  "silu": jax.nn.silu,
}

Caches = tuple[attention.KVCache, ...]


@dataclasses.dataclass(frozen=True)
class Config:
  """The shape of a transformer."""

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
  post_norm: bool = False  # Norms follow the sums, and do not lead branches.
  dropout: float = 0.0
  scaled_attention: bool = True


class _ByRows:
  """Flattens for a norm, whose gradient a CPU is slow at in a batch of 1."""

  def __call__(self, x: jax.Array, **options: Any) -> jax.Array:
    plain = super().__call__  # type: ignore[misc]
    return plain(x.reshape(-1, x.shape[-1]), **options).reshape(x.shape)


class LayerNorm(_ByRows, nn.LayerNorm):
  pass


class _RmsNorm(_ByRows, nn.RMSNorm):
  pass


def norm(config: Config, name: str) -> Callable[[jax.Array], jax.Array]:
  """Returns the config's normalisation layer, which computes in float32."""
  kind = _RmsNorm if config.norm == "rms" else LayerNorm
  return kind(config.norm_eps, dtype=jnp.float32, name=name)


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
    y = dropout.within(self, y, config.dropout)
    return dense(config.width, ("width", "mlp"), name="down")(y)


class Block(nn.Module):
  """Attention, then an MLP, each with a norm, on a float32 residual."""

  config: Config
  lora: linear.Lora | None = None
  dtype: matmul.DType = jnp.float32
  kernel: kernels.Kernel | None = None

  @nn.compact
  def __call__(
    self,
    x: jax.Array,
    mask: jax.Array | None = None,
    rotation: tuple[jax.Array, jax.Array] | None = None,
    cache: attention.KVCache | None = None,
    prompts: jax.Array | None = None,
    memory: jax.Array | None = None,
    bias: jax.Array | None = None,
    context: attention.Context | None = None,
  ) -> tuple[jax.Array, attention.KVCache | None]:
    """Maps x [B, L, D]; `Attention` explains the other arguments.

    `prompts` [B, K, D] are tokens before x whose outputs nobody wants, so they
    get keys and values only. A `context` is read after the tokens themselves.
    """
    config = self.config

    def add(x: jax.Array, branch: jax.Array, name: str) -> jax.Array:
      if config.branch_scales:
        ones = nn.initializers.ones
        branch *= self.param(f"{name}_scale", ones, (config.width,))
      x += dropout.within(self, branch, config.dropout)
      return norm(config, f"{name}_norm")(x) if config.post_norm else x

    def lead(x: jax.Array, name: str) -> jax.Array:
      return x if config.post_norm else norm(config, f"{name}_norm")(x)

    x = sharding.constrain(x, "batch")
    if prompts is None:
      y = lead(x, "attention")
    else:
      memory = lead(jnp.concatenate([prompts, x], 1), "attention")
      y = memory[:, prompts.shape[1] :]
    y, cache = attention.Attention(
      config.num_heads,
      config.num_kv_heads,
      config.head_dim,
      config.qkv_bias,
      config.bias,
      self.lora,
      self.dtype,
      self.kernel,
      config.dropout,
      config.scaled_attention,
      name="attention",
    )(y, mask, memory=memory, rotation=rotation, cache=cache, bias=bias)
    x = add(x, y, "attention")
    if context is not None:
      read = attention.ContextAttention(
        config.num_heads,
        config.head_dim,
        self.dtype,
        config.dropout,
        config.scaled_attention,
        name="context",
      )
      x = add(x, read(lead(x, "context"), context), "context")
    mlp = Mlp(config, self.lora, self.dtype, name="mlp")
    return add(x, mlp(lead(x, "mlp")), "mlp"), cache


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
    *,
    prompts: jax.Array | None = None,
    layer_kernels: Sequence[kernels.Kernel | None] = (),
    bias: jax.Array | None = None,
    context: attention.Context | None = None,
    last_only: bool = False,
  ) -> tuple[jax.Array, Caches | None]:
    """Maps x [B, L, D] under mask [B, L, S] at positions [B, L].

    Each layer may have its own prompts, of [depth, B, K, D], and kernel.
    With `last_only`, for x alone, the result is the last token's [B, 1, D].
    """
    config = self.config
    rotation = None
    if config.rope_theta is not None:
      assert positions is not None
      rotation = attention.rotary(positions, config.head_dim, config.rope_theta)
    block = Block(config, self.lora, self.dtype, parent=None)

    @jax.jit
    def init(key: jax.Array) -> Any:
      one = jnp.ones((1, 1, config.width))
      read = context and attention.Context(one, jnp.ones((1, 1), bool))
      return block.init(key, one, context=read)

    @functools.cache
    def jitted(kernel: kernels.Kernel | None) -> Callable:
      apply = functools.partial(
        block.clone(kernel=kernel).apply, mutable="attended"
      )
      return jax.jit(jax.checkpoint(apply) if self.remat else apply)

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
      own = None if prompts is None else prompts[index]
      if last_only and index == config.depth - 1:
        own, x = x[:, :-1], x[:, -1:]
      apply = jitted(layer_kernels[index] if layer_kernels else None)
      (x, cache), sown = apply(
        {"params": params},
        x,
        mask,
        rotation,
        cache,
        own,
        None,
        bias,
        context,
        rngs=rngs,
      )
      for weights in jax.tree.leaves(sown):
        self.sow("attended", "weights", weights)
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
