"""Gates your own network's branches, and ranks the strategies that it learns.

python examples/drop_path.py

One branch reads the features that hold the class. The other reads noise.
"""

import json

from flax import linen as nn
import jax
import numpy as np
import optax

from vlm_jax.tasks import droppath

EXAMPLES = 2000


class Network(nn.Module):
  @nn.compact
  def __call__(self, inputs, train=False):
    logits = 0
    for name, x in inputs.items():
      kernel = self.param(name, nn.initializers.lecun_normal(), (8, 2))
      gate = droppath.DropPathGate(initial_drop=0.5, name=f"{name}_gate")
      logits += gate(x, kernel, train=train) @ kernel
    return logits


def examples(rng):
  useful, noise = rng.standard_normal((2, EXAMPLES, 8), np.float32)
  return {"useful": useful, "noise": noise}, np.int32(useful.sum(1) > 0)


def main():
  rng, model = np.random.default_rng(0), Network()
  optimizer = optax.adam(3e-2)
  (inputs, labels), (held_out, true) = examples(rng), examples(rng)

  def loss(params, key):
    logits, sown = model.apply(
      {"params": params}, inputs, True, rngs={"gates": key}, mutable="penalties"
    )
    each = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return each.mean() + droppath.variational_penalty(sown, 1e-3, EXAMPLES)

  @jax.jit
  def step(params, state, number):
    grads = jax.grad(loss)(params, jax.random.key(number))
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(params, updates), state

  @jax.jit
  def search(params, key):
    def accuracy(strategy):
      logits = model.apply({"params": params, "strategy": strategy}, held_out)
      return 100 * (logits.argmax(-1) == true).mean()

    masks = droppath.sample_strategies(key, droppath.gate_logits(params), 100)
    return masks, jax.vmap(accuracy)(masks)

  params = jax.jit(model.init)(jax.random.key(0), inputs)["params"]
  state = optimizer.init(params)
  for number in range(300):
    params, state = step(params, state, number)

  masks, scores = jax.device_get(search(params, jax.random.key(1)))
  kept = {name: float(mask["logit"].mean()) for name, mask in masks.items()}
  print(json.dumps({"share_kept": kept, "best_accuracy": float(scores.max())}))


if __name__ == "__main__":
  main()
