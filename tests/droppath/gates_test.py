"""The gates, the penalty and the sampler, against the official code."""

from flax import linen as nn
import hypothesis
from hypothesis import strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import support
from vlm_jax.backbones import weights
from vlm_jax.tasks import droppath
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import blocks
from vlm_jax.tasks.droppath import posterior
from vlm_jax.tasks.droppath import strategies

VECTORS = support.vectors("droppath")


def _close(actual, name, atol=1e-5):
  expected = VECTORS[name]
  np.testing.assert_allclose(
    np.reshape(actual, expected.shape), expected, 1e-3, atol
  )


def _penalty(sown):
  return droppath.variational_penalty(
    sown["penalties"], VECTORS["weight_reg"], VECTORS["num_train"]
  )


def _give_draws(monkeypatch, prefixes):
  """Makes the gates draw, in turn, the uniforms that the official ones drew."""
  draws = [np.stack([VECTORS[f"{p}/u1"], VECTORS[f"{p}/u2"]]) for p in prefixes]
  real = jax.random.uniform

  def uniform(key, shape, *args, **options):
    if args or options:  # A kernel's initialiser.
      return real(key, shape, *args, **options)
    draws.append(draws.pop(0))
    return draws[-1].reshape(shape)

  monkeypatch.setattr(jax.random, "uniform", uniform)


def test_relaxed_and_hard_gates():
  v = weights.within("gate/", VECTORS)

  def keep(logit):
    return droppath.relaxed_gate(logit[:, None], v["u1"], v["u2"])

  _close(keep(v["logit"]), "gate/keep")
  _close(jax.grad(lambda x: keep(x).sum())(v["logit"]), "gate/grad_logit")
  _close(droppath.hard_gate(v["logit"][:, None], v["u_hard"]), "gate/keep_hard")


def test_the_penalty_and_its_gradients():
  def penalty(logit, kernel):
    _, sown = droppath.DropPathGate().apply(
      {"params": {"logit": logit[None]}},
      jnp.ones((1, 6)),
      kernel,
      mutable="penalties",
    )
    return _penalty(sown)

  both = jax.jit(jax.vmap(jax.value_and_grad(penalty, (0, 1))))
  value, grads = both(VECTORS["gate/logit"], VECTORS["reg/kernel"])
  _close(value, "reg/value", 1e-9)
  _close(grads[0], "reg/grad_logit", 1e-9)
  _close(grads[1], "reg/grad_kernel", 1e-9)
  far = both(np.linspace(-100, 100, 16), VECTORS["reg/kernel"])
  assert all(np.isfinite(x).all() for x in jax.tree.leaves(far))


def test_the_head_draws_for_each_feature(monkeypatch):
  v = weights.within("head/", VECTORS)
  _give_draws(monkeypatch, ["head"])
  x, sown = droppath.DropPathGate(per_feature=True).apply(
    {"params": {"logit": v["logit"][None]}},
    v["x"],
    v["kernel"],
    train=True,
    rngs={"gates": jax.random.key(0)},
    mutable="penalties",
  )
  _close(x @ v["kernel"] + v["bias"], "head/y")
  _close(_penalty(sown), "head/reg", 1e-9)


@pytest.mark.parametrize(
  "name, kind, widths, branches",
  [
    ("layer", "dense", (8, 4), ("s", "t", "out")),
    ("transition", "transition", (3, 3), ("s", "t")),
  ],
)
def test_dense_blocks(name, kind, widths, branches, monkeypatch):
  v, params = weights.within(f"{name}/", VECTORS), {}
  for b in branches:
    params[b] = {
      "kernel": v[f"{b}/kernel"],
      "gate": {"logit": v[f"{b}/logit"][None]},
      "norm": {k: v[f"{b}/{k}"] for k in ("scale", "bias", "mean", "var")},
    }
  _give_draws(monkeypatch, [f"{name}/{b}" for b in branches])

  def run(params, train, batch=True, **variables):
    return blocks.Block(
      blocks.Options("convolution", True, batch_statistics=batch),
      architectures.Block(kind, "", 0, (6,), *widths),
      strategies.Choice((True,), (True,)),
    ).apply(
      {"params": params, **variables},
      v["x"],
      train,
      rngs={"gates": jax.random.key(0)},
      mutable=["penalties", "statistics"],
    )

  def loss(params):
    y, sown = run(params, True)
    return jnp.mean(y**2) + _penalty(sown), (y, sown)

  def hard(mask):
    own = {
      b: {"gate": {"logit": mask[i, None]}} for i, b in enumerate(branches)
    }
    return run(params, False, strategy=own)[0][..., -widths[1] :]

  _close(jax.jit(lambda: run(params, True, False)[0])(), f"{name}/y_eval")
  _close(jax.jit(jax.vmap(hard))(v["masks"]), f"{name}/y_hard")
  (total, (y, sown)), grads = jax.jit(jax.value_and_grad(loss, has_aux=True))(
    params
  )
  _close(y, f"{name}/y_train")
  _close(total, f"{name}/loss")
  _close(_penalty(sown), f"{name}/reg", 1e-9)
  for b in branches:
    _close(grads[b]["gate"]["logit"], f"{name}/{b}/grad_logit")
    _close(grads[b]["kernel"], f"{name}/{b}/grad_kernel")
    for part in ("mean", "var"):
      _close(sown["statistics"][b]["norm"][part], f"{name}/{b}/new_{part}")


def test_a_users_own_network_runs_sampled_strategies():
  class Own(nn.Module):
    @nn.compact
    def __call__(self, x):
      return x + droppath.DropPathGate(0.25)(nn.Dense(3)(x))

  x, key = jnp.ones((1, 3)), jax.random.key(0)
  params = Own().init(key, x)["params"]
  masks = droppath.sample_strategies(key, droppath.gate_logits(params), 2000)
  each = jax.vmap(lambda m: Own().apply({"params": params, "strategy": m}, x))(
    masks
  )
  assert np.mean(each == x) == pytest.approx(0.25, abs=0.03)
  np.testing.assert_allclose(
    each.mean(0), Own().apply({"params": params}, x), atol=0.05
  )


_TINY = architectures.named("tiny")


def _posterior(logits):
  s, t, out = logits
  params = {}
  for index, block in enumerate(_TINY.blocks):
    own = dict(s=s, t=t) | ({"out": out} if block.kind == "dense" else {})
    params |= {
      f"blocks_{index}/{b}/gate/logit": jnp.full(1, x) for b, x in own.items()
    }
  return posterior.Posterior(_TINY, params), params


@jax.jit
def _draw(params):
  group = ["blocks_1/s/gate/logit", "blocks_1/t/gate/logit"]
  return droppath.sample_strategies(
    jax.random.key(0), params, 4000, at_least_one=[group]
  )


@hypothesis.given(st.tuples(*[st.floats(-15, 15)] * 3))
def test_draws_follow_the_marginals_and_stay_connected(logits):
  learned, params = _posterior(logits)
  masks = jax.device_get(_draw(params))
  for index, expected in enumerate(learned.marginals()):
    s, t, out = (
      masks.get(f"blocks_{index}/{b}/gate/logit", np.True_)
      for b in ("s", "t", "out")
    )
    kinds = [s & ~t & out, ~s & t & out, s & t & out, ~s & ~t & out, ~out]
    np.testing.assert_allclose([*map(np.mean, kinds)], expected, atol=0.035)
  assert (masks["blocks_1/s/gate/logit"] | masks["blocks_1/t/gate/logit"]).all()


def test_sampled_strategies_are_distinct_and_read_back():
  drawn = _posterior((1.0, 1.0, 0.0))[0].sample(20, 0)
  assert len(set(drawn)) == 20
  assert [strategies.parse(strategies.text(s), _TINY) for s in drawn] == drawn
