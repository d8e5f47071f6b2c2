"""Puts DisTime's time decoder on your own model.

python examples/time_head.py

A sequence is noise, with one stretch that is louder. The model learns where
that stretch lies.
"""

import json

from flax import linen as nn
import jax
import numpy as np
import optax

from vlm_jax.tasks import distime
from vlm_jax.tasks.distime import losses
from vlm_jax.tasks.distime import metrics

LENGTH = 32


class Finder(nn.Module):
  @nn.compact
  def __call__(self, signal):
    hidden = nn.gelu(nn.Dense(64)(signal))  # Any [..., D] will do.
    return distime.TimeDecoder()(hidden)


def sequences(rng, count):
  """Returns signals [B, L], and their spans as fractions of the length."""
  start = rng.uniform(0, 0.6, (count, 1))
  end = start + rng.uniform(0.15, 0.4, (count, 1))
  times = (np.arange(LENGTH) + 0.5) / LENGTH
  inside = (start < times) & (times < end)
  return inside + rng.normal(0, 0.2, inside.shape), np.hstack([start, end])


def main():
  rng, model, optimizer = np.random.default_rng(0), Finder(), optax.adam(3e-3)

  def loss(params, signals, spans):
    found = model.apply(params, signals)
    focal = losses.distribution_focal(found.logits, spans)
    return focal.mean() + losses.distance_iou(found.bounds, spans).mean()

  @jax.jit
  def step(params, state, batch):
    updates, state = optimizer.update(jax.grad(loss)(params, *batch), state)
    return optax.apply_updates(params, updates), state

  params = jax.jit(model.init)(jax.random.key(0), np.zeros(LENGTH))
  state = optimizer.init(params)
  for _ in range(300):
    params, state = step(params, state, sequences(rng, 64))

  signals, spans = sequences(rng, 200)
  found = jax.jit(jax.vmap(model.apply, (None, 0)))(params, signals)
  # Each query has a list of spans, and is about a video of its own.
  true = spans[:, None]
  scores = metrics.retrieval(np.array(found.bounds)[:, None], true, range(200))
  constant = metrics.best_constant_miou(true, [1] * 200)
  print(json.dumps({"miou": scores["miou"], "constant_miou": constant}))


if __name__ == "__main__":
  main()
