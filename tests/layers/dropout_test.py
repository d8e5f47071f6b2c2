"""Dropout's masks behave as independent draws."""

import jax
import numpy as np
import pytest

from vlm_jax.layers import dropout


def test_masks_have_the_rate_and_no_correlation():
  ones = np.ones((512, 1024), np.float32)
  a, b = (
    np.asarray(dropout.apply(ones, jax.random.key(i), 0.1)) for i in (0, 1)
  )
  assert np.mean(a == 0) == pytest.approx(0.1, abs=0.002)
  assert a.mean() == pytest.approx(1, abs=0.002)
  for other in (b, np.roll(a, 1, 0), np.roll(a, 1, 1)):
    assert abs(np.corrcoef(a.ravel(), other.ravel())[0, 1]) < 0.006
