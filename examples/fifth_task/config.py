"""Trains a task from another package.

pip install ./examples/fifth_task
vlm-jax --config=examples/fifth_task/config.py --workdir=runs/tints
"""

from tints import settings


def get_config():
  return settings.get_config().lock()
