"""ZegCLIP and CLIP-RC: masks for classes that training never saw."""

from vlm_jax.tasks.segmentation.regions import RegionAttention
from vlm_jax.tasks.segmentation.regions import region_mask

__all__ = ["RegionAttention", "region_mask"]
