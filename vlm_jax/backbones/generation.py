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
  parents: jax.Array | None = None  # [B, Q], the stream that each continues.


@struct.dataclass
class Generated:
  tokens: jax.Array  # [B, Q, max_steps].
  lengths: jax.Array  # [B, Q], without the stop token.
  extras: Any  # A tree of [B, Q, max_steps, ...].


def generate(
  choose: Callable[[jax.Array, Choice | None], Choice],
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
    choose: Picks the next tokens from hidden states [B, Q, D], given its last
      choice, if any.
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

  def inherit(tree: Any, choice: Choice) -> Any:
    if choice.parents is None:
      return tree
    rows = jnp.arange(batch)[:, None]
    return jax.tree.map(lambda x: x[rows, choice.parents], tree)

  def record(step: jax.Array, out: Generated, choice: Choice) -> Generated:
    out = inherit(out, choice)
    tokens, extras = jax.tree.map(
      lambda steps, new: steps.at[:, :, step].set(new),
      (out.tokens, out.extras),
      (choice.tokens, choice.extras),
    )
    grows = (out.lengths == step) & own.any(-1) & (choice.tokens != stop_token)
    return Generated(tokens, out.lengths + grows, extras)

  def unfinished(carry: tuple) -> jax.Array:
    step, *_, out = carry
    return (step + 1 < max_steps) & (out.lengths > step).any()

  def extend(carry: tuple) -> tuple:
    step, last, seen, caches, out = carry
    new = (slot_stream + 1 == numbers[:, None]) & (slot_step == step)
    seen = inherit(seen, last) | new
    mask = jnp.concatenate([prompt_mask, seen], axis=-1)
    hidden, caches = advance(
      last.embeddings, mask, prompt_lengths + step, caches
    )
    choice = choose(hidden, last)
    return step + 1, choice, seen, caches, record(step + 1, out, choice)

  first = choose(hidden, None)
  tokens, extras = jax.tree.map(
    lambda x: jnp.zeros((batch, count, max_steps, *x.shape[2:]), x.dtype),
    (first.tokens, first.extras),
  )
  zero = jnp.int32(0)
  out = Generated(tokens, jnp.zeros((batch, count), jnp.int32), extras)
  seen = jnp.zeros((batch, count, len(slot_step)), bool)
  carry = (zero, first, seen, caches, record(zero, out, first))
  return jax.lax.while_loop(unfinished, extend, carry)[-1]


def beams(
  logits: jax.Array,
  last: Choice | None,
  embed: Callable[[jax.Array], jax.Array],
  stop_token: int,
) -> Choice:
  """Keeps the Q likeliest texts, best first, given their logits [B, Q, V].

  The streams must have one prompt. `extras` is each text's log-probability.
  """
  batch, count, size = logits.shape
  steps = jax.nn.log_softmax(logits)
  if last is None:
    totals = steps.at[:, 1:].set(-jnp.inf)
  else:  # A text that has stopped goes on stopping, at no cost.
    idle = jnp.where(jnp.arange(size) == stop_token, 0, -jnp.inf)
    stopped = (last.tokens == stop_token)[..., None]
    totals = last.extras[..., None] + jnp.where(stopped, idle, steps)
  scores, best = jax.lax.top_k(totals.reshape(batch, -1), count)
  parents, tokens = jnp.divmod(best, size)
  return Choice(tokens, embed(tokens), scores, parents)
