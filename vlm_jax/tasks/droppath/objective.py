"""The loss: cross-entropy, and after the warm-up the gates' penalty."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import ml_collections
import optax

from vlm_jax.backbones import weights
from vlm_jax.tasks.droppath import gates
from vlm_jax.tasks.droppath import network as network_lib
from vlm_jax.training import protocol

_ALWAYS_KEPT = -100.0


@dataclasses.dataclass(frozen=True)
class Objective:
  """One function for every stage; each example says if its gates are on."""

  network: network_lib.Network
  config: ml_collections.ConfigDict  # The `loss` section.
  num_train: int

  def __call__(
    self, params: protocol.Params, inputs: Any, key: jax.Array
  ) -> protocol.Loss:
    config, gated = self.config, inputs["gated"][0]
    used = {
      path: jnp.where(gated, x, _ALWAYS_KEPT) if path.endswith("/logit") else x
      for path, x in params.items()
    }
    keys = jax.random.split(key)
    logits, sown = self.network.apply(
      {"params": weights.unflatten(used)},
      inputs["clip"],
      train=True,
      dropout_rate=jnp.where(gated, 0, config.dropout),
      rngs={"gates": keys[0], "dropout": keys[1]},
      mutable=["penalties", "statistics"],
    )
    variational = gates.variational_penalty(
      sown.get("penalties", {}), config.weight_reg, self.num_train
    )
    decay = 0.0
    if config.weight_decay:
      kernels = [x for path, x in params.items() if path.endswith("/kernel")]
      decay = config.weight_decay / 2 * optax.tree.norm(kernels, squared=True)
    terms = {
      "cross_entropy": optax.softmax_cross_entropy_with_integer_labels(
        logits, inputs["label"]
      ).mean(),
      "penalty": jnp.where(gated, variational, decay),
    }
    return protocol.Loss(
      sum(terms.values(), jnp.zeros(())),
      terms,
      jnp.float32(len(logits)),
      weights.flatten(sown.get("statistics", {})),
    )
