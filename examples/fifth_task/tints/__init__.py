"""A task for vlm_jax: names the tint of a noisy picture."""
