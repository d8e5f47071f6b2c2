"""Recipes. They ship in the wheel as `vlm_jax.configs`."""
