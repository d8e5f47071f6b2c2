"""Counts a program's products. XLA's own count takes each loop as one turn."""

import math
from typing import Any

from jax.extend import core
from jax.interpreters import partial_eval


def _own(equation: Any) -> float:
  """Returns the FLOPs of a product or a convolution, and 0 for all else."""
  numbers = equation.params.get("dimension_numbers")
  match equation.primitive.name:
    case "dot_general":
      shape = equation.invars[0].aval.shape
      terms = math.prod(shape[axis] for axis in numbers[0][0])
    case "conv_general_dilated":
      kernel = equation.invars[1].aval
      terms = kernel.size // kernel.shape[numbers.rhs_spec[0]]
      # A strided convolution's gradient spreads its input out with zeros.
      terms /= math.prod(equation.params["lhs_dilation"])
    case _:
      return 0
  return 2 * terms * equation.outvars[0].aval.size


def _total(jaxpr: core.Jaxpr) -> float:
  total = 0.0
  for equation in jaxpr.eqns:
    inner = map(_total, core.jaxprs_in_params(equation.params))
    turns = equation.params.get("length", 1)
    total += _own(equation) + turns * max(inner, default=0)
  return total


def count(jaxpr: core.Jaxpr) -> float:
  """Returns the FLOPs, on all devices, of what the results depend on.

  A choice counts as its costliest branch. Fused attention is left out.
  """
  return _total(partial_eval.dce_jaxpr(jaxpr, True)[0])
