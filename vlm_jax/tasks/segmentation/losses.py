"""The non-mutually exclusive loss, and the labels of self-training."""

import jax
import jax.numpy as jnp

from vlm_jax.tasks.segmentation import planes

# Labels besides the classes' ids.
IGNORED = -2
NONE = -1  # The pixel is of none of the classes.

_POSITIVE_WEIGHT = 0.25
_CHUNK = 8


def focal_and_dice(
  logits: jax.Array, labels: jax.Array, chunk: int = _CHUNK
) -> tuple[jax.Array, jax.Array]:
  """Returns both losses, per pair of an image and a class that is in it.

  Args:
    logits: [B, C, G, G], which are upsampled to the labels' size.
    labels: [B, S, S]: class ids, NONE or IGNORED.
    chunk: How many classes are held at that size at once.
  """
  counted = labels != IGNORED

  @jax.checkpoint
  def of_class(each: tuple[jax.Array, jax.Array]) -> jax.Array:
    z, true = planes.upsampled(each[0], labels.shape[-1]), labels == each[1]
    # Signed so that a positive margin is a mistake.
    margin = jnp.where(true, -z, z)
    wrong = jax.nn.sigmoid(margin)
    weight = jnp.where(true, _POSITIVE_WEIGHT, 1 - _POSITIVE_WEIGHT) * counted
    focal = weight * wrong**2 * jax.nn.softplus(margin)
    chance = jnp.where(true, 1 - wrong, wrong) * counted
    return jnp.stack(
      [x.sum((1, 2)) for x in (focal, chance * true, chance, true)]
    )

  ids = jnp.arange(logits.shape[1])
  sums = jax.lax.map(of_class, (logits.swapaxes(0, 1), ids), batch_size=chunk)
  focal, overlap, predicted, true = sums.swapaxes(0, 1)  # Each [C, B].
  focal /= jnp.maximum(counted.sum((1, 2)), 1)
  dice = (true > 0) * (1 - (2 * overlap + 1) / (predicted + true + 1))
  pairs = jnp.maximum((true > 0).sum(), 1)
  return focal.sum() / pairs, dice.sum() / pairs


def best_class(logits: jax.Array, side: int) -> tuple[jax.Array, jax.Array]:
  """Returns the argmax and the maximum [B, side, side] of [B, C, G, G]."""
  each = jax.lax.stop_gradient(logits).swapaxes(0, 1)
  return planes.best(lambda z: planes.upsampled(z, side), each)


def self_labelled(
  logits: jax.Array,
  labels: jax.Array,
  open_: jax.Array,
  unseen: jax.Array,
  *,
  forced: bool,
) -> jax.Array:
  """Gives unseen classes to pixels, by the model's own logits.

  Args:
    logits: [B, C, G, G].
    labels: [B, S, S].
    open_: [B, S, S], the pixels that may get a class.
    unseen: The unseen classes' ids.
    forced: Whether each such pixel gets the best unseen class. Otherwise that
      class must be the best of all, and likelier than not.
  """
  side = labels.shape[-1]
  if forced:
    ids, _ = best_class(logits[:, unseen], side)
    return jnp.where(open_, unseen[ids], labels)
  ids, peaks = best_class(logits, side)
  return jnp.where(open_ & jnp.isin(ids, unseen) & (peaks > 0), ids, labels)
