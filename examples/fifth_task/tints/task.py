"""Implements `vlm_jax.training.protocol.Task` with a linear classifier."""

import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax

from vlm_jax import sharding
from vlm_jax.data import arrays
from vlm_jax.data import image
from vlm_jax.training import export
from vlm_jax.training import protocol

TINTS = ("red", "green", "blue")


def _logits(params, pictures):
  means = pictures.mean((1, 2)) / 255
  return (means - means.mean(1, keepdims=True)) @ params["kernel"]


class Predictor:
  form = protocol.Form("image")

  def __init__(self, params, side):
    self._params, self._size = sharding.to_host(params), (side, side)

  def tint(self, picture):
    return TINTS[_logits(self._params, picture[None]).argmax()]

  def predict(self, inputs, queries=(), *, output=None):
    with arrays.images(inputs) as (names, paths):
      return [
        {"input": name, "tint": self.tint(image.read(path, self._size))}
        for name, path in zip(names, paths, strict=True)
      ]


class Task:
  def __init__(self, config, mesh, start):
    self._config, self._mesh, self._start = config, mesh, start

  def _draw(self, rng, count):
    side, labels = self._config.model.side, rng.integers(3, size=count)
    noise = rng.integers(200, size=(count, side, side, 3))
    return np.uint8(noise + 55 * np.eye(3)[labels, None, None]), labels

  def read(self, *, train):
    rng, sizes = np.random.default_rng(0), self._config.data
    self._val = self._draw(rng, sizes.val)
    self._train = self._draw(rng, sizes.train)
    return "drawn"  # A run resumes only if this digest of its data is the same.

  def layout(self):
    shapes = {"kernel": jax.ShapeDtypeStruct((3, len(TINTS)), jnp.float32)}
    return sharding.layout(self._mesh, shapes)

  def init(self):
    if self._start.exported:
      return export.read_weights(self._start.exported, self.layout())
    return {
      path: jnp.zeros(x.shape, device=x.sharding)
      for path, x in self.layout().items()
    }

  def trains(self, path):
    return True

  def examples(self, params):
    pictures, labels = self._train
    dataset = (
      grain.MapDataset.range(len(labels))
      .shuffle(self._config.seed)
      .repeat()
      .map(lambda i: {"id": i, "inputs": (pictures[i], labels[i])})
    )
    return protocol.Examples(dataset, len(labels), "picture {}".format)

  def loss(self, params, inputs, key):
    pictures, labels = inputs
    each = optax.softmax_cross_entropy_with_integer_labels(
      _logits(params, pictures), labels
    )
    return protocol.Loss(each.mean(), {}, jnp.float32(len(labels)))

  def predictor(self, params):
    return Predictor(params, self._config.model.side)

  def evaluate(self, params):
    pictures, labels = self._val
    found = [*map(self.predictor(params).tint, pictures)]
    top1 = 100 * float(np.mean(np.take(TINTS, labels) == found))
    return protocol.Evaluation(
      metrics={"top1": top1},
      summary=f"{top1:.0f}% of the tints are right.",
      predictions={"predictions.txt": "\n".join(found)},
      pictures=lambda: [(found[0], image.png(pictures[0]))],
      sample_flags=["--input=photo.jpg"],
    )

  def save_assets(self, folder):
    """Adds nothing: the weights and the settings are the whole model."""


create = Task
