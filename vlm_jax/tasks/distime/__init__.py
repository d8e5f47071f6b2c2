"""DisTime: a video language model that says when something happens."""

from vlm_jax.tasks.distime.time_modules import TimeDecoder
from vlm_jax.tasks.distime.time_modules import TimeEncoder

__all__ = ["TimeDecoder", "TimeEncoder"]
