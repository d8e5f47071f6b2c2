"""A ResNet-18 or DenseNet template in plain PyTorch, on our weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks import common
from vlm_jax.tasks.droppath import network


def put(values: Any) -> torch.Tensor:
  return torch.tensor(values, device=common.torch_device())


class Template:
  """Runs every branch, and multiplies it by its gate, as the release does."""

  def __init__(
    self, config: network.Config, params: Mapping, trains: Callable[[str], bool]
  ) -> None:
    self._config, self.tensors = config, {}
    for path, array in params.items():
      x = put(np.asarray(array))
      if x.ndim == 5:
        x = x.permute(4, 3, 0, 1, 2).contiguous(
          memory_format=torch.channels_last_3d
        )
      statistic = path.endswith(("/mean", "/var"))
      self.tensors[path] = x.requires_grad_(trains(path) and not statistic)
    self._masks: Mapping | None = None

  def _norm(self, x: torch.Tensor, name: str) -> torch.Tensor:
    parts = (
      self.tensors[f"{name}/norm/{p}"] for p in ("mean", "var", "scale", "bias")
    )
    return functional.batch_norm(x, *parts, training=self._masks is None)

  def _conv(self, x: torch.Tensor, name: str, stride: int = 1) -> torch.Tensor:
    kernel = self.tensors[f"{name}/kernel"]
    if (logit := self.tensors.get(f"{name}/gate/logit")) is not None:
      if self._masks is None:
        g1, g2 = (
          torch.rand(2, len(x), 1, 1, 1, 1, device=x.device).log().neg().log()
        )
        x = x * torch.sigmoid(-(logit + g1 - g2) / 0.2).to(x.dtype)
      else:
        x = x * float(self._masks[f"{name}/gate/logit"].item())
    padding = [side // 2 for side in kernel.shape[2:]]
    return functional.conv3d(x, kernel, None, (1, stride, stride), padding)

  def _normed(
    self, x: torch.Tensor, name: str, stride: int = 1
  ) -> torch.Tensor:
    return self._norm(self._conv(x, name, stride), name)

  def _branch(self, x: torch.Tensor, name: str) -> torch.Tensor:
    return self._conv(self._norm(x, name).relu(), name)

  def __call__(
    self, clips: np.ndarray, masks: Mapping | None = None
  ) -> torch.Tensor:
    """Returns logits; with no masks, in training mode."""
    self._masks, config = masks, self._config
    x = (put(clips) / 255 - put(network.MEAN)) / put(network.STD)
    x = self._normed(x.movedim(-1, 1), "stem/conv", 2).relu()
    frames = min(config.stem_frames, 3)
    x = functional.max_pool3d(x, (frames, 3, 3), (1, 2, 2), (frames // 2, 1, 1))
    for index, block in enumerate(config.architecture.blocks):
      at = f"blocks_{index}"
      if block.kind == "basic":
        y = self._conv(x, f"{at}/s") + self._conv(x, f"{at}/t")
        y = self._normed(y, f"{at}/middle", block.stride).relu()
        if not block.keeps_shape:
          x = self._normed(x, f"{at}/skip", block.stride)
        x = (x + self._normed(y, f"{at}/out")).relu()
        continue
      y = self._branch(x, f"{at}/s") + self._branch(x, f"{at}/t")
      if block.kind == "dense":
        x = torch.cat([x, self._branch(y, f"{at}/out")], 1)
      else:
        x = functional.avg_pool3d(y, (1, 2, 2))
    if config.architecture.family == "densenet":
      x = self._norm(x, "head").relu()
    x = x.mean((2, 3, 4)) @ self.tensors["head/kernel"]
    return x.float() + self.tensors["head/bias"]

  def penalty(self, weight_reg: float, num_train: int) -> torch.Tensor:
    total = put(0.0)
    for path, logit in self.tensors.items():
      if path.endswith("/gate/logit"):
        p, kernel = logit.sigmoid()[0], self.tensors[path[:-10] + "kernel"]
        total = total + weight_reg * (1 - p) * kernel.square().sum()
        total = total + p * p.log() + (1 - p) * (1 - p).log()
    return total / num_train
