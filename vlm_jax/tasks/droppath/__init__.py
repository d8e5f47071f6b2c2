"""Variational DropPath: one 3D CNN from which fusion strategies are drawn."""

from vlm_jax.tasks.droppath.gates import DropPathGate
from vlm_jax.tasks.droppath.gates import gate_logits
from vlm_jax.tasks.droppath.gates import hard_gate
from vlm_jax.tasks.droppath.gates import relaxed_gate
from vlm_jax.tasks.droppath.gates import sample_strategies
from vlm_jax.tasks.droppath.gates import variational_penalty

__all__ = [
  "DropPathGate",
  "gate_logits",
  "hard_gate",
  "relaxed_gate",
  "sample_strategies",
  "variational_penalty",
]
