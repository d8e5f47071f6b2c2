"""Tests for mixed-precision products."""

import itertools

import jax
import numpy as np
import pytest

from tests import support
from vlm_jax import sharding
from vlm_jax.layers import matmul

_NARROW = [
  *itertools.product(["mk,nk->mn", "mk,kn->mn"], [5, 256, 301]),
  ("bmk,bnk->bmn", 5),
  ("bmk,bnk->bmn", 301),
  ("bmhk,hkn->bhmn", 32),
  ("bhmk,bnk->bhmn", 32),
  ("bhmn,hkn->bmhk", 32),
]


@pytest.mark.parametrize(
  "spec, rows, dtype",
  [
    ("mk,nk->mn", 4096, "float32"),
    ("mk,nk->mn", 4399, "float32"),
    *((*case, "bfloat16") for case in _NARROW),
  ],
)
def test_results_and_gradients_match_plain_products(spec, rows, dtype):
  rng, sizes = np.random.default_rng(0), dict(b=2, h=4, m=rows, k=70, n=90)
  a, b, grad = (
    rng.standard_normal([sizes[index] for index in term], np.float32)
    for term in spec.replace("->", ",").split(",")
  )

  def both(product, a, b, grad):
    out, back = jax.vjp(product, a, b)
    return out, *back(grad)

  ours, plain = (
    jax.jit(both, static_argnums=0)(product, a, b, grad)
    for product in (
      lambda *x: matmul.einsum(spec, *x, dtype),
      lambda *x: jax.numpy.einsum(spec, *x, precision="highest"),
    )
  )
  limit = 1e-5 if dtype == "float32" else 1e-2
  for actual, expected in zip(ours, plain, strict=True):
    assert support.relative_error(actual, expected) < limit


@pytest.mark.parametrize("rows", [1, 32, 33, 1125])
def test_a_projection_of_few_rows_or_many(rows):
  rng = np.random.default_rng(0)
  x, weight, grad = (
    rng.standard_normal(shape, np.float32)
    for shape in ((rows, 2048), (512, 2048), (rows, 512))
  )

  @jax.jit
  def both(x, weight, grad):
    out, back = jax.vjp(lambda *x: matmul.project(*x, "float32"), x, weight)
    return out, *back(grad)

  expected = x @ weight.T, grad @ weight, grad.T @ x
  for pair in zip(both(x, weight, grad), expected, strict=True):
    assert support.relative_error(*pair) < 1e-5


def test_a_long_gradient_leaves_its_rows_on_their_devices(four_devices):
  mesh = sharding.make_mesh(4, 1, 1)
  rows = sharding.put_batch(mesh, np.ones((8192, 8), np.float32))
  gradient = jax.jit(lambda x: matmul.over_rows(x, x, "float32"))
  with jax.set_mesh(mesh):
    assert "all-gather" not in gradient.lower(rows).compile().as_text()
    np.testing.assert_array_equal(gradient(rows), 8192)


def test_memory_for_long_inputs_does_not_grow_with_depth():
  def layers(x, pairs):
    for up, down in pairs:
      wide = jax.nn.gelu(matmul.project(x, up, "float32"))
      x += matmul.project(wide, down, "float32")
    return x

  x, *pair = (
    jax.ShapeDtypeStruct(shape, "float32")
    for shape in [(2048, 512), (2048, 512), (512, 2048)]
  )

  def temporaries(depth):
    program = jax.jit(layers).lower(x, [pair] * depth).compile()
    return program.memory_analysis().temp_size_in_bytes

  assert temporaries(8) < 1.5 * temporaries(2)
