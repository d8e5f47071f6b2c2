"""The time modules, losses and generation against the official code."""

import functools
import types

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import support
from vlm_jax.backbones import video_llm
from vlm_jax.tasks import distime
from vlm_jax.tasks.distime import losses
from vlm_jax.tasks.distime import model as model_lib
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import rows
from vlm_jax.tasks.distime import time_modules

V = support.vectors("distime")
close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)

# The toy's ids in our order: the old ones, then the stamp and the frame time.
ORDER = np.array([0, 1, *range(4, 12), 3, 2])
OURS = np.argsort(ORDER)
STAMP = 10


def _mlp(name):
  return {
    f"layers_{i}": {
      "kernel": V[f"{name}.layers.{i}.weight"].T,
      "bias": V[f"{name}.layers.{i}.bias"],
    }
    for i in range(3)
  }


class ToyDecoder:
  """The recurrent model that the vectors use in place of a transformer."""

  def __init__(self, head):
    self._head = head

  def embed(self, tokens):
    return jnp.asarray(V["lm.embed"][ORDER])[tokens]

  def logits(self, hidden):
    return hidden @ self._head[:, ORDER[:STAMP]]

  def empty_caches(self, batch, slots):
    return jnp.zeros((batch, 16))

  def __call__(self, x, mask, positions, state=None):
    def step(h, x):
      return (jnp.tanh(h @ V["lm.A"] + x @ V["lm.B"]),) * 2

    state = self.empty_caches(len(x), 0) if state is None else state
    state, hidden = jax.lax.scan(step, state, x.swapaxes(0, 1))
    return hidden.swapaxes(0, 1), state


class ToyBackbone(nn.Module):
  decoder: ToyDecoder
  config = types.SimpleNamespace(connector=video_llm.Connector())


def _model(head, **options):
  config = model_lib.Config(16, STAMP, evidence=False, **options)
  params = {
    "added_embedding": V["lm.embed"][ORDER[STAMP:]],
    "added_head": head[:, ORDER[STAMP:]].T,
    "time_decoder": _mlp("time_gen"),
    "time_encoder": _mlp("time_enc"),
  }
  return model_lib.DisTime(config, ToyBackbone(ToyDecoder(head))), params


def _inputs(ids, read_at):
  duration = V["fwd.duration"]
  row = rows.Inputs(
    tokens=np.where(ids == 1, prompts.VISUAL, OURS[ids]),
    streams=np.ones_like(ids),
    positions=np.arange(len(ids)),
    visual=V["fwd.visual"],
    frame_times=V["fwd.frame_times"] / duration,
    stamps=np.minimum(V["fwd.tgt"], duration - 1) / duration,
    read_at=np.asarray(read_at),
  )
  return jax.tree.map(lambda x: x[None], row)


def test_encoder():
  bounds = V["enc.u"] / 32
  for sigma, key in ((1.0, "enc.dist"), (2.0, "enc.dist_sigma2")):
    close(time_modules.gaussian(bounds, 33, sigma).reshape(8, 66), V[key])
  out = distime.TimeEncoder(16).apply({"params": _mlp("time_enc")}, bounds)
  close(out, V["enc.out"])


def test_decoder():
  spans = distime.TimeDecoder().apply({"params": _mlp("time_gen")}, V["dec.h"])
  close(spans.logits.reshape(8, 66), V["dec.logits"])
  close(spans.bounds * 32, V["dec.u"])


def test_losses():
  def focal(logits):
    return losses.distribution_focal(logits.reshape(8, 2, 33), V["loss.y"] / 32)

  close(focal(V["loss.logits"]), V["loss.dfl_each"])
  close(
    jax.grad(lambda x: focal(x).sum() / 32)(V["loss.logits"]),
    V["loss.dfl_grad"],
  )
  close(
    losses.distance_iou(V["loss.pred"] / 32, V["loss.y"] / 32),
    V["loss.diou_each"],
  )


def test_forward_pass_and_gradients():
  model, params = _model(V["lm.head"])
  ids, labelled = V["fwd.ids"], np.flatnonzero(V["fwd.labels"] != -100)
  # The official code also puts time losses on the user's stamp.
  inputs = _inputs(ids, np.flatnonzero(ids == 3) - 1)
  targets = rows.Targets(
    label_at=labelled[None] - 1,
    labels=OURS[ids[labelled]][None],
    label_weights=np.full((1, len(labelled)), 1 / len(labelled)),
    bounds=inputs.stamps,
    span_weights=np.full((1, 3), 1 / 3),
    shown=None,
    shown_weights=None,
    count=np.ones(1),
  )

  def total(params):
    outputs = model.apply({"params": params}, inputs, targets.label_at)
    terms = losses.terms(*outputs, targets, summed_dfl=True)
    return sum(terms.values()), terms

  (loss, terms), grads = jax.value_and_grad(total, has_aux=True)(params)
  close(
    model.apply({"params": params}, inputs, method="embed")[0], V["fwd.embeds"]
  )
  for ours, theirs in (("text", "ntp"), ("dfl", "dfl"), ("diou", "diou")):
    close(terms[ours], V[f"fwd.{theirs}"])
  close(loss, V["fwd.loss"])
  for ours, theirs in (
    ("time_decoder", "time_gen"),
    ("time_encoder", "time_enc"),
  ):
    close(
      grads[ours]["layers_0"]["kernel"].T,
      V[f"fwd.grad.{theirs}.layers.0.weight"],
    )


@pytest.mark.parametrize("reencode", [True, False])
def test_generation(reencode):
  model, params = _model(V["gen.head"], reencode=reencode)
  inputs = _inputs(V["gen.prompt"], [len(V["gen.prompt"]) - 1])
  out = model_lib.generate(
    model, {"params": params}, inputs, stop_token=-5, max_steps=12
  )
  tokens = np.asarray(out.tokens[0, 0])
  spans = out.extras[0, 0][tokens == STAMP, :2] * 32
  close(spans[0], np.sort(V["gen.u"][0]))
  same = np.array_equal(ORDER[tokens], V["gen.ids"]) and np.allclose(
    spans, np.sort(V["gen.u"]), atol=1e-3
  )
  assert same == reencode
