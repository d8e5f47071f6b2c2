"""Tests for mixed-precision products."""

import jax
import numpy as np
import pytest

from tests import support
from vlm_jax.layers import matmul


@pytest.mark.parametrize("rows", [5, 256, 301])
@pytest.mark.parametrize("spec", ["mk,nk->mn", "mk,kn->mn", "bmk,bnk->bmn"])
def test_gradients_match_plain_products(spec, rows):
  rng, sizes = np.random.default_rng(0), dict(b=2, m=rows, k=70, n=90)
  a, b, grad = (
    rng.standard_normal([sizes[index] for index in term], np.float32)
    for term in spec.replace("->", ",").split(",")
  )
  ours = jax.vjp(lambda *x: matmul.einsum(spec, *x, "bfloat16"), a, b)[1](grad)
  plain = jax.vjp(lambda *x: jax.numpy.einsum(spec, *x), a, b)[1](grad)
  for actual, expected in zip(ours, plain, strict=True):
    assert support.relative_error(actual, expected) < 1e-2
