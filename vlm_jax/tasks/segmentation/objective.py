"""The training loss of a batch, under each protocol."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import ml_collections
import numpy as np

from vlm_jax.backbones import weights
from vlm_jax.tasks.segmentation import losses
from vlm_jax.tasks.segmentation import model as model_lib
from vlm_jax.tasks.segmentation import tower
from vlm_jax.training import protocol


@dataclasses.dataclass(frozen=True)
class Objective:
  """Maps weights and a batch from `examples.Stream` to the loss."""

  config: ml_collections.ConfigDict
  model: model_lib.Segmenter
  classes: model_lib.Classes
  unseen: np.ndarray  # The places in `classes` that self-training may give.

  def _unprompted(self, variables: Any, images: jax.Array) -> jax.Array:
    plain = dataclasses.replace(self.model.config, tower=tower.Config())
    model = self.model.clone(config=plain)
    features: Any = model.apply(variables, images, method="encode")
    return features.patches

  def __call__(
    self, params: protocol.Params, inputs: Any, key: jax.Array | None
  ) -> protocol.Loss:
    """With no key, there is no dropout."""
    loss, variables = self.config.loss, {"params": weights.unflatten(params)}

    def forward(model: model_lib.Segmenter) -> Any:
      def encode(x: jax.Array) -> tower.Features:
        if x.ndim == 4:
          return model.encode(x)
        return tower.Features.unpack(x, model.config.tower)

      features = encode(inputs["window"])
      scene = encode(inputs["scene"]) if "scene" in inputs else features
      recover = bool(loss.recovery_weight)
      return model(features, scene.whole, self.classes, recover=recover)

    rngs = {} if key is None else {"dropout": key}
    outputs: Any = self.model.apply(variables, method=forward, rngs=rngs)
    (logits, pairs), labels = outputs, inputs["labels"]
    # The background is no class of the loss, but the lack of one.
    logits = logits[:, : len(self.classes.mean)]
    if len(self.unseen):
      labels = losses.self_labelled(
        logits,
        labels,
        inputs["open"],
        jnp.asarray(self.unseen),
        forced=self.config.data.official_label_leaks,
      )
    focal, dice = losses.focal_and_dice(logits, labels)
    terms = dict(focal=loss.focal_weight * focal, dice=loss.dice_weight * dice)
    for name, (recovered, target) in pairs.items():
      if name == "patches" and loss.unprompted_target:
        target = self._unprompted(variables, inputs["window"])
      error = jnp.abs(recovered - jax.lax.stop_gradient(target)).mean()
      terms[f"recovered_{name}"] = loss.recovery_weight * error
    total = jnp.stack(list(terms.values())).sum()
    return protocol.Loss(total, terms, jnp.float32(len(labels)))
