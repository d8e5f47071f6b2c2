"""The reader: T5 encodes each passage alone, and decodes from all of them."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from vlm_jax.backbones import t5
from vlm_jax.backbones import weights
from vlm_jax.layers import matmul
from vlm_jax.tasks.kat import passages
from vlm_jax.training import protocol

_GROUP = 4  # Rows whose activations stay in a CPU's cache.
_LARGE = 2**20  # Values in a batch's states, from which groups are faster.


@dataclasses.dataclass(frozen=True)
class Reader:
  """Pure functions of weights and a batch of packed passages."""

  model: t5.T5
  most: int  # Passages of a question.
  pooled: bool  # Whether the decoder sees each passage's mean, or its tokens.

  def _apply(self, params: protocol.Params, *args: Any, **options: Any) -> Any:
    variables = {"params": weights.unflatten(params)}
    return self.model.apply(variables, *args, **options)

  def _members(self, packed: passages.Packed) -> jax.Array:
    """Returns whether each token is of each passage, [B, S, P]."""
    numbers = packed.passages.reshape(len(packed.passages), -1)
    return jax.nn.one_hot(numbers, self.most)

  def _in_groups(
    self, params: protocol.Params, tokens: jax.Array, numbers: jax.Array
  ) -> jax.Array:
    """Encodes a few rows [R, L] at a time, and skips those that are padding."""
    count, length = tokens.shape
    order = jnp.argsort(numbers[:, 0] == passages.PADDING)
    filled = jnp.pad(order, (0, -count % _GROUP), "edge").reshape(-1, _GROUP)
    embedded = self._apply(params, tokens[filled], method="embed")
    encode = functools.partial(self._apply, params, method="encode_embedded")

    def one(group: tuple[jax.Array, jax.Array]) -> jax.Array:
      empty = group[1][0, 0] == passages.PADDING
      return jax.lax.cond(empty, lambda x, _: x, encode, *group)

    # Left to itself, the gradient keeps a copy of the weights for each group.
    products = jax.checkpoint_policies.dots_with_no_batch_dims_saveable
    policy = None if self.model.remat else products
    states = jax.lax.map(
      jax.checkpoint(one, policy=policy, prevent_cse=False),
      (embedded, numbers[filled]),
    )
    return states.reshape(filled.size, length, -1)[jnp.argsort(order)]

  def encode(
    self, params: protocol.Params, packed: passages.Packed, rngs: Any = None
  ) -> t5.Source:
    batch, _, length = packed.tokens.shape
    rows = (x.reshape(-1, length) for x in (packed.tokens, packed.passages))
    blocks = self.model.config.encoder
    large = packed.tokens.size * blocks.width >= _LARGE
    # Dropout's noise would depend on the groups, and so on the mesh.
    if large and matmul.on_one_cpu() and not (rngs and blocks.dropout):
      states = self._in_groups(params, *rows)
    else:
      states = self._apply(params, *rows, method="encode", rngs=rngs)
    states = states.reshape(batch, -1, states.shape[-1])
    if not self.pooled:
      real = packed.passages.reshape(batch, -1) != passages.PADDING
      return states, real, packed.places.reshape(batch, -1)
    members = self._members(packed)
    counts = members.sum(1)
    sums = jnp.einsum("bsp,bsd->bpd", members, states, precision="highest")
    places = jnp.broadcast_to(jnp.arange(self.most), counts.shape)
    return sums / jnp.maximum(counts, 1)[..., None], counts > 0, places

  def _force(
    self,
    params: protocol.Params,
    source: t5.Source,
    targets: jax.Array,
    rngs: Any = None,
  ) -> tuple[jax.Array, jax.Array]:
    """Returns each target's loss [B, A], and where it looked [B, A, S]."""
    ids = jnp.maximum(targets, 0)
    logits, sown = self._apply(
      params, source, ids, method="force", mutable="attended", rngs=rngs
    )
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, ids)
    looks = jnp.stack(jax.tree.leaves(sown)).mean(0)
    real = targets != passages.PADDING
    return losses * real, looks * real[..., None]

  def loss(
    self, params: protocol.Params, inputs: Any, key: jax.Array
  ) -> protocol.Loss:
    """Averages over each answer's tokens, and then over the answers."""
    first, second = ({"dropout": k} for k in jax.random.split(key))
    source, targets = (
      self.encode(params, inputs["packed"], first),
      inputs["target"],
    )
    losses, _ = self._force(params, source, targets, second)
    means = losses.sum(1) / (targets != passages.PADDING).sum(1)
    return protocol.Loss(means.mean(), {}, jnp.float32(len(means)))

  @functools.partial(jax.jit, static_argnums=(0, 1, 2))
  def answer(
    self, beams: int, max_steps: int, params: protocol.Params, inputs: Any
  ) -> dict[str, jax.Array]:
    """Generates, and scores any `choices` [B, C, A] among the inputs.

    Returns:
      The answer's `tokens`, each passage's share of the `attention`, and the
      choices' `losses`.
    """
    packed, variables = inputs["packed"], {"params": weights.unflatten(params)}
    source = self.encode(params, packed)
    tokens, lengths = t5.generate(
      self.model, variables, source, beams=beams, max_steps=max_steps
    )
    said = jnp.arange(max_steps) <= lengths[:, None]
    tokens = jnp.where(said, tokens, passages.PADDING)
    shares = (
      self._force(params, source, tokens)[1].sum(1) / said.sum(1)[:, None]
    )
    if not self.pooled:
      shares = jnp.einsum(
        "bs,bsp->bp", shares, self._members(packed), precision="highest"
      )
    result = dict(tokens=tokens, attention=shares)
    if "choices" in inputs:
      each = jax.vmap(lambda ids: self._force(params, source, ids)[0], 1, 1)
      result["losses"] = each(inputs["choices"]).sum(-1)
    return result
