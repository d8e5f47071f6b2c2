"""Inflation, pruning, costs and the sweep."""

import dataclasses
import functools

from flax import linen as nn
import jax
import numpy as np
import pytest
import torch

from tests import support
from vlm_jax import errors
from vlm_jax import loading
from vlm_jax import sharding
from vlm_jax.backbones import weights
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import blocks
from vlm_jax.tasks.droppath import inflation
from vlm_jax.tasks.droppath import network
from vlm_jax.tasks.droppath import operations
from vlm_jax.tasks.droppath import posterior
from vlm_jax.tasks.droppath import pruning
from vlm_jax.tasks.droppath import settings
from vlm_jax.tasks.droppath import strategies
from vlm_jax.tasks.droppath import sweep
from vlm_jax.tasks.droppath import winograd

RNG = np.random.default_rng(0)


def _network(architecture, strategy="S+ST", classes=3, **options):
  chosen = strategies.parse(strategy, architecture)
  return network.Network(
    network.Config(architecture, chosen, classes, **options)
  )


def _apply(model, params, clips):
  return jax.jit(model.apply)({"params": weights.unflatten(params)}, clips)


def _read(checkpoint):
  return {path: np.float32(read()) for path, read in checkpoint.items()}


def _random(model):
  def draw(path, shape):
    if path.endswith(("/var", "/scale")):
      return RNG.uniform(0.5, 1.5, shape)
    return RNG.normal(0, np.prod(shape[:-1]) ** -0.5, shape)

  shapes = nn.unbox(network.shapes(model))
  return {path: np.float32(draw(path, x.shape)) for path, x in shapes.items()}


@pytest.mark.parametrize(
  "window, shape",
  [
    ((1, 3, 3), (1, 64, 2, 2)),
    ((1, 3, 3), (3, 3, 7, 5)),
    ((1, 3, 3), (1, 1, 1, 260)),
    ((1, 3, 3), (2, 2, 8, 8)),
    ((3, 1, 1), (2, 9, 3, 5)),
    ((3, 1, 1), (2, 2, 8, 8)),
  ],
)
def test_winograds_convolution_equals_the_native_one(window, shape):
  x = np.float32(RNG.normal(size=(*shape, 64)))
  kernel = np.float32(RNG.normal(size=(*window, 64, 72))) / 24
  assert winograd.repays(x, kernel, "float32")
  np.testing.assert_allclose(
    jax.jit(operations.convolve)(x, kernel),
    operations._native(x, kernel, (1, 1, 1), 1, "float32"),
    atol=1e-4,
  )


@pytest.mark.parametrize(
  "window, strides, groups",
  [
    ((3, 1, 1), (1, 1, 1), 1),
    ((1, 1, 1), (1, 2, 2), 1),
    ((5, 7, 7), (2, 2, 2), 1),
    ((1, 3, 3), (1, 2, 2), 2),
  ],
)
def test_convolution_and_pooling_equal_pytorchs(window, strides, groups):
  x = np.float32(RNG.random((2, 5, 9, 8, 4)))
  kernel = np.float32(RNG.normal(size=(*window, 4 // groups, 6)))
  theirs, pad = torch.tensor(x).movedim(-1, 1), [k // 2 for k in window]
  expected = torch.conv3d(
    theirs,
    torch.tensor(kernel).permute(4, 3, 0, 1, 2),
    None,
    strides,
    pad,
    1,
    groups,
  ).movedim(1, -1)
  np.testing.assert_allclose(
    operations.convolve(x, kernel, strides), expected, atol=1e-4
  )
  native = operations._native(x, kernel, strides, groups, "float32")
  np.testing.assert_allclose(native, expected, atol=1e-4)
  np.testing.assert_array_equal(
    operations.pool_positive(x, window, strides),
    torch.max_pool3d(theirs, window, strides, pad).movedim(1, -1),
  )


@pytest.mark.slow
def test_the_papers_template_has_its_size_and_cost():
  spec = f"{support.ROOT}/configs/droppath.py:ssv1"
  config = loading.setup(spec, None, {"model.gate_out": True}).config
  model = settings.network(
    config, architectures.named("densenet121"), range(174)
  )
  sizes = {path: x.size for path, x in nn.unbox(network.shapes(model)).items()}
  others = ("/mean", "/var", "/logit")
  assert (
    sum(n for p, n in sizes.items() if not p.endswith(others)) == 21_404_526
  )
  assert sum(n for p, n in sizes.items() if p.endswith("/logit")) == 181
  halved = network.Network(
    dataclasses.replace(model.config, time_strides=(2, 2, 2))
  )
  products = pruning.Costs(halved, (16, 256, 256, 3)).flops() / 2
  assert products == pytest.approx(31.3e9, 0.01)


@pytest.mark.parametrize(
  "name",
  [
    "resnet18.a1_in1k",
    pytest.param("densenet121.tv_in1k", marks=pytest.mark.slow),
    "mobilenetv2_100.ra_in1k",
    "resnext50_32x4d.a1h_in1k",
  ],
)
def test_a_still_clip_gives_the_2d_networks_logits(name):
  """The expected logits are those of timm 1.1, on real weights."""
  vectors, backbone = (
    support.vectors("timm_logits"),
    inflation.fetch(f"timm/{name}"),
  )
  architecture, tensors = (
    architectures.named(backbone.architecture),
    backbone.checkpoint,
  )
  model = _network(architecture, "S", 1000)
  template = inflation.inflate(tensors, model.config, "mean")
  params = _read({p: read for p, read in template.items() if "/t/" not in p})
  head = "fc" if architecture.family == "resnet" else "classifier"
  params["head/kernel"] = tensors[f"{head}.weight"]().T
  params["head/bias"] = tensors[f"{head}.bias"]()

  @jax.jit
  def middle(variables, clips):
    x = model.apply(variables, clips, method="begin")[:, 3:4]
    x = model.apply(variables, x, 0, len(architecture.blocks), method="advance")
    return model.apply(variables, x, method="finish")

  still = np.tile(vectors["picture"], (1, 7, 1, 1, 1))
  actual = middle({"params": weights.unflatten(params)}, still)
  assert support.relative_error(actual, vectors[name]) < 1e-4

  s, t = (template[f"blocks_1/{branch}/kernel"]() for branch in "st")
  np.testing.assert_allclose(t, np.repeat(s, 3, 0) / 3, 1e-6)
  t = inflation.inflate(tensors, model.config, "difference")[
    "blocks_1/t/kernel"
  ]()
  np.testing.assert_allclose(t, np.concatenate([-s, 0 * s, s]) / 2, 1e-6)
  with pytest.raises(errors.UserError, match="extra.weight"):
    inflation.inflate(tensors | {"extra.weight": None}, model.config, "mean")


_MOBILE = architectures.named("mobilenetv2_100")


@pytest.mark.parametrize(
  "architecture, gates, written",
  [
    (
      architectures.densenet((3, 1), 4, 8),
      "source",
      ["off,none,S:101+ST:011,ST:1001,S", "off,none,ST,S,ST", "F"],
    ),
    (
      architectures.resnet((2, 1), 4, stem=4),
      "convolution",
      ["none,S,ST", "F"],
    ),
    (
      dataclasses.replace(_MOBILE, blocks=_MOBILE.blocks[:2]),
      "convolution",
      ["ST,none", "F"],
    ),
  ],
  ids=["densenet", "resnet", "mobilenet"],
)
def test_pruning_keeps_the_outputs_and_cuts_the_cost(
  architecture, gates, written
):
  template = _network(
    architecture,
    options=blocks.Options(gates, True, pooled_shortcuts=True),
    gate_head=True,
  )
  params = _random(template)
  clips = RNG.integers(0, 256, (2, 4, 32, 32, 3), np.uint8)
  chosen = [strategies.parse(text, architecture) for text in written]
  learned = posterior.Posterior(architecture, jax.device_put(params))
  swept = sweep.scorer(template, jax.device_put(params), chosen)(clips)
  assert learned.masks(chosen).keys() == {
    p for p in params if "s_" in p and "logit" in p
  }
  stored = {path: functools.partial(params.get, path) for path in params}
  costs = pruning.Costs(template, clips.shape[1:])
  for index, text in enumerate(written[:-1]):
    fixed = _network(
      architecture, text, options=blocks.Options(pooled_shortcuts=True)
    )
    kept = _read(pruning.prune(stored, fixed.config, network.shapes(fixed)))
    np.testing.assert_allclose(
      _apply(fixed, kept, clips), swept[:, index], 1e-4, 1e-5
    )
    assert not np.allclose(swept[:, index], swept[:, -1], atol=1e-3)
    assert sum(map(np.size, kept.values())) < sum(map(np.size, params.values()))
    flops = pruning.Costs(fixed, clips.shape[1:]).flops()
    assert (
      flops == pytest.approx(costs.flops(chosen[index]))
      and flops < costs.flops()
    )


@pytest.mark.usefixtures("four_devices")
def test_batch_statistics_are_global_across_devices():
  x = np.float32(RNG.normal(np.arange(4)[:, None, None], 1, (4, 3, 2)))
  norm, mesh = operations.BatchNorm(True), sharding.make_mesh()
  params = {"params": norm.init(jax.random.key(0), x)["params"]}
  apply = jax.jit(functools.partial(norm.apply, mutable="statistics"))
  y, sown = apply(params, sharding.put_batch(mesh, x))
  rows = x.reshape(-1, 2)
  np.testing.assert_allclose(y, (x - rows.mean(0)) / rows.std(0), atol=1e-4)
  np.testing.assert_allclose(
    sown["statistics"]["var"], 0.9 + 0.1 * rows.var(0, ddof=1), 1e-5
  )


def test_the_papers_fixed_strategies():
  def kinds(name, architecture):
    return [
      c.kind for c in strategies.parse(name, architectures.named(architecture))
    ]

  assert (
    kinds("opt_something", "resnet50")
    == ["S+ST"] * 7 + ["ST"] * 6 + ["S+ST"] * 3
  )
  third = kinds("opt_kinetics", "resnext101_32x8d")[7:30]
  assert [
    third[i] for i in (4, 5, 14, 15, 18, 19)
  ] == "S S+ST S+ST S S ST".split()
  assert kinds("opt_kinetics", "mobilenetv2_100")[1:3] == ["S+ST", "S"]


@pytest.mark.parametrize(
  "text, message",
  [
    ("S,none,S", "in two"),
    ("S,S", "give one, or 3"),
    ("T", "is not S"),
    ("opt_kinetics", "search"),
  ],
)
def test_a_bad_strategy_is_refused(text, message):
  with pytest.raises(errors.UserError, match=message):
    strategies.parse(text, architectures.named("tiny"))
