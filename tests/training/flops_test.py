"""The count of a program's FLOPs."""

import jax
import numpy as np

from vlm_jax.layers import matmul
from vlm_jax.training import flops


def _count(function, *shapes):
  arrays = (jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
  return flops.count(jax.make_jaxpr(function)(*arrays).jaxpr)


def test_every_turn_counts_and_a_frozen_weights_gradient_does_not():
  def loss(x, weight):
    rows = jax.lax.map(lambda x: matmul.project(x, weight, "float32"), x)
    return (rows**2).sum()

  shapes, one = ((5, 40, 7), (3, 7)), 2 * 5 * 40 * 7 * 3
  assert _count(loss, *shapes) == one
  assert _count(jax.grad(loss), *shapes) == 2 * one
  assert _count(jax.grad(loss, (0, 1)), *shapes) == 3 * one


def test_a_strided_convolution_and_its_gradients():
  def loss(x, kernel):
    return (jax.lax.conv(x, kernel, (2, 2), "SAME") ** 2).sum()

  shapes, one = ((2, 4, 8, 8), (6, 4, 3, 3)), 2 * (2 * 6 * 4 * 4) * (4 * 3 * 3)
  assert _count(loss, *shapes) == one
  assert _count(jax.grad(loss, (0, 1)), *shapes) == 3 * one
