"""KAT: answers about pictures, from retrieved and generated knowledge."""

from vlm_jax.tasks.kat.accuracy import kat_accuracy
from vlm_jax.tasks.kat.accuracy import vqa_accuracy

__all__ = ["kat_accuracy", "vqa_accuracy"]
