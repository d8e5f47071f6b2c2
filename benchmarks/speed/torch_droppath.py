"""A ResNet-18 or DenseNet template in plain PyTorch, on our weights."""

from collections.abc import Collection, Iterator, Mapping, Sequence
import re
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks import common
from vlm_jax.tasks.droppath import network


def _put(values: Any) -> torch.Tensor:
  return torch.tensor(values, device=common.torch_device())


class Template:
  """A strategy is a mask for each gate, by its path."""

  def __init__(
    self, config: network.Config, params: Mapping, trained: Collection[str]
  ) -> None:
    self._config, self.tensors = config, {}
    for path, array in params.items():
      x = _put(np.asarray(array))
      if x.ndim == 5:
        x = x.permute(4, 3, 0, 1, 2).contiguous(
          memory_format=torch.channels_last_3d
        )
      statistic = path.endswith(("/mean", "/var"))
      self.tensors[path] = x.requires_grad_(path in trained and not statistic)
    self._masks: Mapping | None = None
    self._colours = _put(network.MEAN), _put(network.STD)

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
        x = x * float(self._masks[f"{name}/gate/logit"])
    padding = [side // 2 for side in kernel.shape[2:]]
    return functional.conv3d(x, kernel, None, (1, stride, stride), padding)

  def _normed(
    self, x: torch.Tensor, name: str, stride: int = 1
  ) -> torch.Tensor:
    return self._norm(self._conv(x, name, stride), name)

  def _branch(self, x: torch.Tensor, name: str) -> torch.Tensor:
    return self._conv(self._norm(x, name).relu(), name)

  def _begin(self, clips: torch.Tensor) -> torch.Tensor:
    mean, std = self._colours
    x = ((clips / 255 - mean) / std).movedim(-1, 1)
    x = self._normed(x, "stem/conv", 2).relu()
    frames = min(self._config.stem_frames, 3)
    return functional.max_pool3d(
      x, (frames, 3, 3), (1, 2, 2), (frames // 2, 1, 1)
    )

  def _block(
    self, x: torch.Tensor, index: int, branches: str = "st"
  ) -> torch.Tensor:
    block, at = self._config.architecture.blocks[index], f"blocks_{index}"
    run = self._conv if block.kind == "basic" else self._branch
    first, *rest = (run(x, f"{at}/{branch}") for branch in branches)
    y = sum(rest, first)
    if block.kind == "basic":
      y = self._normed(y, f"{at}/middle", block.stride).relu()
      if not block.keeps_shape:
        x = self._normed(x, f"{at}/skip", block.stride)
      return (x + self._normed(y, f"{at}/out")).relu()
    if block.kind == "dense":
      return torch.cat([x, self._branch(y, f"{at}/out")], 1)
    return functional.avg_pool3d(y, (1, 2, 2))

  def _finish(self, x: torch.Tensor) -> torch.Tensor:
    if self._config.architecture.family == "densenet":
      x = self._norm(x, "head").relu()
    x = x.mean((2, 3, 4)) @ self.tensors["head/kernel"]
    return x.float() + self.tensors["head/bias"]

  def forward(
    self, clips: torch.Tensor, masks: Mapping | None = None
  ) -> torch.Tensor:
    """Runs every branch times its gate, as the release does.

    With no masks, it is in training mode.
    """
    self._masks = masks
    x = self._begin(clips)
    for index in range(len(self._config.architecture.blocks)):
      x = self._block(x, index)
    return self._finish(x)

  def sweep(
    self, clips: torch.Tensor, strategies: Sequence[Mapping]
  ) -> Iterator[torch.Tensor]:
    """Runs open branches only, from where a strategy leaves the last one."""
    count = len(self._config.architecture.blocks)
    self._masks = last = {}
    results = [self._begin(clips)]
    for masks in strategies:
      self._masks = masks
      changed = [path for path in masks if masks[path] != last.get(path)]
      start = min(int(re.findall(r"\d+", path)[0]) for path in changed)
      del results[start + 1 :]
      for index in range(start, count):
        own = [b for b in "st" if masks[f"blocks_{index}/{b}/gate/logit"]]
        results.append(self._block(results[-1], index, "".join(own) or "s"))
      last = masks
      yield self._finish(results[-1])

  def penalty(self, weight_reg: float, num_train: int) -> torch.Tensor:
    total = _put(0.0)
    for path, logit in self.tensors.items():
      if path.endswith("/gate/logit"):
        p, kernel = logit.sigmoid()[0], self.tensors[path[:-10] + "kernel"]
        total = total + weight_reg * (1 - p) * kernel.square().sum()
        total = total + p * p.log() + (1 - p) * (1 - p).log()
    return total / num_train
