"""The one generation loop, and the masks of prompts that share a prefix.

A row holds a shared prefix (stream 0), then the rest of each prompt (streams
1 to Q), then padding. A stream sees the prefix and itself, so it computes
what it would alone while the prefix is run and cached once.
"""

from collections.abc import Callable
from typing import Any

from flax import struct
import jax
import jax.numpy as jnp

PADDING = -1


def stream_mask(streams: jax.Array) -> jax.Array:
  """Returns the causal mask [B, L, L] of rows with stream numbers [B, L]."""
  mine, theirs = streams[:, :, None], streams[:, None, :]
  return jnp.tri(streams.shape[1], dtype=bool) & (
    (theirs == 0) | (theirs == mine)
  )


@struct.dataclass
class Choice:
  """One step's decision for every stream."""

  tokens: jax.Array  # [B, Q].
  embeddings: jax.Array  # [B, Q, D], what the model reads next.
  extras: Any = None  # A tree of [B, Q, ...] to record with the tokens.


@struct.dataclass
class Generated:
  tokens: jax.Array  # [B, Q, max_steps].
  lengths: jax.Array  # [B, Q], without the stop token.
  extras: Any  # A tree of [B, Q, max_steps, ...].


def generate(
  choose: Callable[[jax.Array], Choice],
  advance: Callable[
    [jax.Array, jax.Array, jax.Array, Any], tuple[jax.Array, Any]
  ],
  hidden: jax.Array,
  caches: Any,
  streams: jax.Array,
  *,
  stop_token: int,
  max_steps: int,
) -> Generated:
  """Continues every stream of a batch until all have stopped.

  Args:
    choose: Picks the next tokens from hidden states [B, Q, D].
    advance: Maps embeddings [B, Q, D], a mask [B, Q, S], positions [B, Q]
      and the caches to the next hidden states and the new caches.
    hidden: [B, Q, D], the state at the last token of each prompt.
    caches: Hold the prompts, and S = L + Q * max_steps slots in all.
    streams: [B, L], the prompts' stream numbers. A number that does not occur
      in a row generates nothing.
    stop_token: The id that ends a stream.
    max_steps: The most tokens that a stream gets.
  """
  batch, count = hidden.shape[:2]
  numbers = jnp.arange(1, count + 1)
  own = streams[:, None] == numbers[:, None]
  prompt_mask = own | (streams[:, None] == 0)
  prompt_lengths = prompt_mask.sum(-1)
  # Each step appends one slot per stream to the caches.
  slot_step, slot_stream = jnp.divmod(jnp.arange(count * max_steps), count)

  def record(step: jax.Array, out: Generated, choice: Choice) -> Generated:
    tokens, extras = jax.tree.map(
      lambda steps, new: steps.at[:, :, step].set(new),
      (out.tokens, out.extras),
      (choice.tokens, choice.extras),
    )
    grows = (out.lengths == step) & own.any(-1) & (choice.tokens != stop_token)
    return Generated(tokens, out.lengths + grows, extras)

  def unfinished(carry: tuple) -> jax.Array:
    step, _, _, out = carry
    return (step + 1 < max_steps) & (out.lengths > step).any()

  def extend(carry: tuple) -> tuple:
    step, embeddings, caches, out = carry
    new_mask = (slot_stream + 1 == numbers[:, None]) & (slot_step <= step)
    new_mask = jnp.broadcast_to(new_mask, (batch, *new_mask.shape))
    mask = jnp.concatenate([prompt_mask, new_mask], axis=-1)
    hidden, caches = advance(embeddings, mask, prompt_lengths + step, caches)
    choice = choose(hidden)
    return step + 1, choice.embeddings, caches, record(step + 1, out, choice)

  first = choose(hidden)
  tokens, extras = jax.tree.map(
    lambda x: jnp.zeros((batch, count, max_steps, *x.shape[2:]), x.dtype),
    (first.tokens, first.extras),
  )
  zero = jnp.int32(0)
  out = Generated(tokens, jnp.zeros((batch, count), jnp.int32), extras)
  carry = (zero, first.embeddings, caches, record(zero, out, first))
  return jax.lax.while_loop(unfinished, extend, carry)[-1]
