"""The non-mutually exclusive loss, and the labels of self-training."""

import jax
import jax.numpy as jnp

from vlm_jax.tasks.segmentation import planes

# Labels besides the classes' ids.
IGNORED = -2
NONE = -1  # The pixel is of none of the classes.

_POSITIVE_WEIGHT = 0.25
_CHUNK = 8


def _with_slopes(z: jax.Array, true: jax.Array) -> tuple[tuple, tuple]:
  """Returns each pixel's chance and focal loss, and their derivatives."""
  sign = 1 - 2 * true
  margin = sign * z  # A positive one is a mistake.
  odds = jnp.exp(-abs(margin))
  wrong = jnp.where(margin > 0, 1, odds) / (1 + odds)
  entropy = jnp.maximum(margin, 0) + jnp.log1p(odds)
  weight = jnp.where(true, _POSITIVE_WEIGHT, 1 - _POSITIVE_WEIGHT) * wrong**2
  return (
    (true + sign * wrong, weight * entropy),
    (wrong * (1 - wrong), sign * weight * (2 * (1 - wrong) * entropy + wrong)),
  )


@jax.custom_jvp
def _chance_and_focal(z: jax.Array, true: jax.Array) -> tuple:
  """Needs one exponential a pixel, where autodiff takes several."""
  return _with_slopes(z, true)[0]


@_chance_and_focal.defjvp
def _tangents(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
  values, slopes = _with_slopes(*primals)
  return values, tuple(slope * tangents[0] for slope in slopes)


def focal_and_dice(
  logits: jax.Array, labels: jax.Array, chunk: int | None = None
) -> tuple[jax.Array, jax.Array]:
  """Returns both losses, per pair of an image and a class that is in it.

  Args:
    logits: [B, C, G, G], which are upsampled to the labels' size.
    labels: [B, S, S]: class ids, NONE or IGNORED.
    chunk: How many classes are held at that size at once. By default one on a
      CPU, whose cache that fits, and otherwise 8.
  """
  if chunk is None and jax.default_backend() != "cpu":
    chunk = _CHUNK
  counted = labels != IGNORED

  @jax.checkpoint
  def of_class(each: tuple[jax.Array, jax.Array]) -> jax.Array:
    z = planes.upsampled(each[0], labels.shape[-1])
    true = jnp.float32(labels == each[1])
    chance, focal = _chance_and_focal(z, true)
    terms = focal * counted, chance * true, chance * counted, true
    return jnp.stack([x.reshape(len(x), -1).sum(1) for x in terms])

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
