"""The task's settings. An exported model keeps the `model` section."""

from vlm_jax import configuration
from vlm_jax import defaults


def get_config():
  config = defaults.get_config()
  config.task = "tints"
  config.model = dict(side=8)
  config.data = dict(train=256, val=128)
  config.batch_size = 16
  config.epochs = 8.0
  config.optimizer.learning_rate = 0.1
  return config


def check(config):
  configuration.check_range(config, "model.side data.train data.val", 1)
