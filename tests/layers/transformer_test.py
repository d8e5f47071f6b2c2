"""Tests for the block's options: cache, adapters and rematerialisation."""

from flax import linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from tests import support
from vlm_jax.backbones import weights
from vlm_jax.layers import linear
from vlm_jax.layers import resize
from vlm_jax.layers import transformer

CONFIG = transformer.Config(
  32, 2, 4, 2, 8, 48, "rms", activation="silu", gated_mlp=True, rope_theta=1e4
)
LORA = linear.Lora(4, 8.0, ("query", "value", "down"), dropout=0.5)
X = np.random.default_rng(0).standard_normal((2, 6, 32), np.float32)
MASK = np.broadcast_to(np.tri(6, dtype=bool), (2, 6, 6))
POSITIONS = np.broadcast_to(np.arange(6), (2, 6))


@pytest.fixture(scope="module")
def params():
  model = transformer.Transformer(CONFIG, LORA)
  fresh = nn.unbox(model.init(jax.random.key(0), X, MASK, POSITIONS))["params"]
  return weights.unflatten(support.jittered(weights.flatten(fresh)))


def _run(params, lora=LORA, remat=False, **kwargs):
  model = transformer.Transformer(CONFIG, lora, remat)
  return model.apply({"params": params}, X, MASK, POSITIONS, **kwargs)[0]


def test_decoding_from_a_cache_equals_one_pass(params):
  model = transformer.Transformer(CONFIG, LORA)
  caches = transformer.empty_caches(CONFIG, 2, 6, jnp.float32)
  parts = []
  for rows, keys in ((slice(0, 4), 4), (slice(4, 5), 6), (slice(5, 6), 6)):
    args = X[:, rows], MASK[:, rows, :keys], POSITIONS[:, rows], caches
    out, caches = model.apply({"params": params}, *args)
    parts.append(out)
  assert support.relative_error(np.hstack(parts), _run(params)) < 1e-5


def test_merged_adapters_give_the_same_output(params):
  merged = linear.merge_lora(params, LORA)
  assert support.relative_error(_run(merged, None), _run(params)) < 1e-5
  assert support.relative_error(_run(params, None), _run(params)) > 1e-2


def test_adapter_dropout_needs_a_key(params):
  dropped = _run(params, rngs={"dropout": jax.random.key(0)})
  assert support.relative_error(dropped, _run(params)) > 1e-3


def test_remat_keeps_the_gradient(params):
  plain, saved = (
    jax.grad(lambda p, remat=remat: jnp.sum(_run(p, remat=remat) ** 2))(params)
    for remat in (False, True)
  )
  for a, b in zip(jax.tree.leaves(plain), jax.tree.leaves(saved), strict=True):
    assert support.relative_error(a, b) < 1e-4


@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("side", [4, 11])
def test_resizing_matches_pytorch(method, side):
  x = np.random.default_rng(0).standard_normal((1, 7, 7, 3), np.float32)
  expected = torch.nn.functional.interpolate(
    torch.tensor(x).permute(0, 3, 1, 2), side, mode=method
  ).permute(0, 2, 3, 1)
  np.testing.assert_allclose(resize.grid(x, side, method), expected, atol=1e-5)
