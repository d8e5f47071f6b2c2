"""Documented parts that no example uses work under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vlm_jax.tasks import distime
from vlm_jax.tasks.distime import spans
from vlm_jax.tasks.segmentation import losses

_LABELS = np.array([[[0, 1], [-1, -2]]]).repeat(2, 1).repeat(2, 2)


def _encoded(bounds):
  encoder = distime.TimeEncoder(8, num_anchors=5)
  params = encoder.init(jax.random.key(0), bounds)
  return encoder.apply(params, bounds).sum()


@pytest.mark.parametrize(
  "function, shape",
  [
    (_encoded, (2,)),
    (lambda x: spans.iou(x * jnp.array([1, 4]), (0.1, 0.9), jnp), (2,)),
    (lambda x: sum(losses.focal_and_dice(x, _LABELS)), (1, 2, 2, 2)),
  ],
)
def test_slopes_match_differences(function, shape):
  points = np.random.default_rng(0).uniform(0.3, 0.4, (3, *shape)).astype("f")
  values = jax.jit(jax.vmap(function))
  slopes = jax.jit(jax.vmap(jax.grad(function)))(points).reshape(3, -1).sum(1)
  differences = (values(points + 1e-3) - values(points - 1e-3)) / 2e-3
  assert np.abs(differences).min() > 1e-3
  np.testing.assert_allclose(slopes, differences, rtol=0.05)
