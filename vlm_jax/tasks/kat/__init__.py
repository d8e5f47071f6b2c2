"""KAT: answers about pictures, from retrieved and generated knowledge."""

from vlm_jax.tasks.kat.accuracy import kat_accuracy
from vlm_jax.tasks.kat.accuracy import vqa_accuracy
from vlm_jax.tasks.kat.retrieval import nearest

__all__ = ["kat_accuracy", "nearest", "vqa_accuracy"]
