"""Tests for the attention kernels, against a plain NumPy softmax."""

import functools
import importlib

import hypothesis
from hypothesis import strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests import support
from vlm_jax import sharding
from vlm_jax.backbones import generation
from vlm_jax.layers import kernels


def _case(length, keys, heads=4, groups=2, width=16, batch=2):
  rng = np.random.default_rng(0)
  q = rng.standard_normal((batch, heads, length, width), np.float32)
  k, v = rng.standard_normal((2, batch, groups, keys, width), np.float32)
  mask = rng.random((batch, length, keys)) < 0.5
  mask[:, :, 0] = True
  return q, k, v, mask


@jax.default_matmul_precision("highest")
def _reference(q, k, v, mask, xp=np):
  k, v = (xp.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
  scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1])
  weights = xp.exp(scores) * (True if mask is None else mask[:, None])
  return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("length, keys", [(1, 9), (7, 7), (512, 520)])
@pytest.mark.parametrize("masked", [True, False])
def test_xla_matches_softmax(length, keys, masked):
  q, k, v, mask = _case(length, keys)
  mask = mask if masked else None
  out = kernels.xla(q, k, v, mask, jnp.float32)
  assert support.relative_error(out, _reference(q, k, v, mask)) < 1e-5


@pytest.mark.parametrize(
  "kernel, dtype, tolerance",
  [
    (kernels.xla, jnp.float32, 1e-5),
    (kernels.xla, jnp.bfloat16, 2e-2),
    (functools.partial(kernels.splash, interpret=True), jnp.bfloat16, 2e-2),
  ],
)
def test_values_and_gradients(kernel, dtype, tolerance):
  *qkv, mask = _case(130, 130, width=64, batch=1)

  def results(attend):
    out, pull = jax.vjp(attend, *qkv)
    return out, *pull(qkv[0])

  ours = jax.jit(
    lambda: results(lambda *x: kernel(*x, jnp.asarray(mask), dtype))
  )()
  theirs = results(lambda *x: _reference(*x, mask, jnp))
  for actual, expected in zip(ours, theirs, strict=True):
    assert support.relative_error(actual, expected) < tolerance


@pytest.mark.parametrize(
  "batch, masks, dtype, tolerance",
  [(1, 1, "bfloat16", 2e-2), (2, 2, "float32", 1e-5), (2, 1, "float32", 1e-5)],
)
def test_long_gradients_match_autodiff(batch, masks, dtype, tolerance):
  *qkv, mask = _case(512, 520, width=64, batch=batch)

  def gradients(attend):
    return jax.jit(lambda *x: jax.vjp(attend, *x)[1](x[0]))(*qkv)

  ours = gradients(lambda *x: kernels.xla(*x, jnp.asarray(mask[:masks]), dtype))
  theirs = gradients(lambda *x: _reference(*x, mask[:masks], jnp))
  for actual, expected in zip(ours, theirs, strict=True):
    assert support.relative_error(actual, expected) < tolerance


def test_long_gradients_drop_what_the_result_dropped():
  q, k, v, _ = _case(512, 520, batch=1)
  attend = functools.partial(
    kernels.xla, mask=None, dtype="float32", key=jax.random.key(0), rate=0.3
  )
  out, pull = jax.vjp(attend, q, k, v)
  grads = pull(q)
  np.testing.assert_allclose(np.sum(grads[2] * v), np.sum(out * q), rtol=1e-3)
  ahead, behind = (np.sum(attend(q * x, k, v) * q) for x in (1.01, 0.99))
  np.testing.assert_allclose(
    np.sum(grads[0] * q), (ahead - behind) / 0.02, rtol=1e-2
  )


@pytest.mark.usefixtures("four_devices")
def test_splash_lowers_for_a_tpu_mesh():
  run = jax.jit(functools.partial(kernels.splash, dtype=jnp.bfloat16))
  with jax.set_mesh(sharding.make_mesh(2, 1, 2)):
    traced = run.trace(*_case(256, 256, width=64))
    assert (
      "tpu_custom_call" in traced.lower(lowering_platforms=("tpu",)).as_text()
    )


@pytest.mark.parametrize("masked", [True, False])
def test_cudnn_lowers_for_a_gpu(masked, monkeypatch):
  # JAX asks the local GPU about itself, and there is none.
  cudnn = importlib.import_module("jax._src.cudnn.fused_attention_stablehlo")
  monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91000)
  monkeypatch.setattr(cudnn, "check_compute_capability", lambda _: True)
  monkeypatch.setattr(cudnn, "is_cuda_compute_capability_equal", "9.0".__eq__)
  *qkv, mask = _case(256, 256, width=64)

  def total(*qkv):
    return kernels.cudnn(*qkv, mask if masked else None, jnp.bfloat16).sum()

  traced = jax.jit(jax.grad(total, (0, 1, 2))).trace(*qkv)
  text = traced.lower(lowering_platforms=("cuda",)).as_text()
  assert "__cudnn$fmha" in text and "SoftmaxBackward" in text


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="Needs a GPU.")
def test_cudnn_matches_softmax():
  case = _case(130, 130, width=64)
  out = kernels.cudnn(*case, jnp.bfloat16)
  assert support.relative_error(out, _reference(*case)) < 2e-2


@hypothesis.given(st.lists(st.integers(-1, 3), min_size=8, max_size=8))
def test_a_stream_sees_only_its_past_and_the_prefix(streams):
  mask = np.asarray(generation.stream_mask(jnp.array([streams])))[0]
  for i, mine in enumerate(streams):
    seen = [j for j in range(i + 1) if streams[j] in (0, mine)]
    assert np.flatnonzero(mask[i]).tolist() == seen
