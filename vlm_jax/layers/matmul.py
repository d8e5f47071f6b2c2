"""Mixed-precision products: narrow inputs, float32 results."""

import functools

import jax
import jax.numpy as jnp

DType = jax.typing.DTypeLike


def _product(spec: str, a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
  # Accelerators round float32 inputs unless they are told not to.
  exact = jnp.dtype(dtype) == jnp.float32
  return jnp.einsum(
    spec,
    a.astype(dtype),
    b.astype(dtype),
    preferred_element_type=jnp.float32,
    precision="highest" if exact else None,
  )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 3))
def einsum(spec: str, a: jax.Array, b: jax.Array, dtype: DType) -> jax.Array:
  """Contracts two arrays in `dtype`, in the backward pass as well.

  Plain autodiff would multiply the float32 cotangent in float32, at half the
  speed. Every index of `spec` must occur in two of its three terms or more.
  """
  return _product(spec, a, b, dtype)


def _forward(
  spec: str, a: jax.Array, b: jax.Array, dtype: DType
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
  return _product(spec, a, b, dtype), (a, b)


def _backward(
  spec: str, dtype: DType, saved: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
  a, b = saved
  left, right, out = spec.replace("->", ",").split(",")
  return (
    _product(f"{out},{right}->{left}", grad, b, dtype).astype(a.dtype),
    _product(f"{out},{left}->{right}", grad, a, dtype).astype(b.dtype),
  )


einsum.defvjp(_forward, _backward)


def project(x: jax.Array, weight: jax.Array, dtype: DType) -> jax.Array:
  """Maps [..., K] to float32 [..., N] with a weight of shape [N, K]."""
  rows = x.reshape(-1, x.shape[-1])
  count = len(rows)
  if count == 1:
    # XLA's CPU kernel for one bfloat16 row is ten times slower than for two.
    rows = jnp.pad(rows, ((0, 1), (0, 0)))
  out = einsum("mk,nk->mn", rows, weight, dtype)[:count]
  return out.reshape(*x.shape[:-1], len(weight))
