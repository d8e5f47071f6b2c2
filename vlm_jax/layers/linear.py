"""The linear layer of every tower, with an optional low-rank adapter."""

import dataclasses
from typing import Any

from flax import linen as nn
from flax import traverse_util
import jax
import jax.numpy as jnp
import numpy as np

from vlm_jax.layers import dropout
from vlm_jax.layers import matmul

fan_in_normal = nn.initializers.lecun_normal(in_axis=1, out_axis=0)


@dataclasses.dataclass(frozen=True)
class Lora:
  """A low-rank update W + (alpha / rank) B A of the layers in `targets`."""

  rank: int
  alpha: float
  targets: tuple[str, ...]  # Of query, key, value, out, gate, up and down.
  dropout: float = 0.0

  @property
  def scale(self) -> float:
    return self.alpha / self.rank


class Linear(nn.Module):
  """Maps [..., K] to float32 [..., features].

  The weight is [features, K], as checkpoints hold it, so loading transposes
  nothing. Adapter dropout is on when a "dropout" key is given.
  """

  features: int
  axes: tuple[str | None, str | None] = (None, "width")
  bias: bool = True
  lora: Lora | None = None
  dtype: matmul.DType = jnp.float32

  @nn.compact
  def matrix(self, width: int) -> Any:
    """Returns the weight, for inputs of this width."""
    init = nn.with_partitioning(fan_in_normal, self.axes)
    return self.param("weight", init, (self.features, width))

  @nn.compact
  def __call__(self, x: jax.Array) -> jax.Array:
    width = x.shape[-1]
    y = matmul.project(x, self.matrix(width), self.dtype)
    if self.bias:
      y += self.param("bias", nn.initializers.zeros, (self.features,))
    if self.lora and self.name in self.lora.targets:
      rank = self.lora.rank
      a = self.param("lora_a", fan_in_normal, (rank, width))
      b = self.param("lora_b", nn.initializers.zeros, (self.features, rank))
      x = dropout.within(self, x, self.lora.dropout)
      low = self.lora.scale * matmul.project(x, a, self.dtype)
      y += matmul.project(low, b, self.dtype)
    return y


def merge_lora(params: dict, lora: Lora) -> dict:
  """Returns host parameters with each adapter added into its weight."""
  flat = traverse_util.flatten_dict(params)
  for *layer, name in list(flat):
    if name == "lora_a":
      a, b = (np.asarray(flat.pop((*layer, n))) for n in ("lora_a", "lora_b"))
      weight = np.asarray(flat[*layer, "weight"], np.float32)
      flat[*layer, "weight"] = weight + lora.scale * b @ a
  return traverse_util.unflatten_dict(flat)
