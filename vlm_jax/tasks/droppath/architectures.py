"""The 2D networks that are inflated, as lists of blocks, by timm's names."""

from collections.abc import Callable, Iterator, Sequence
import dataclasses
import functools

from vlm_jax import errors


@dataclasses.dataclass(frozen=True)
class Block:
  """A block that starts with a fusion unit: s, t, both or neither."""

  kind: str  # "dense", "transition", "basic", "bottleneck" or "inverted".
  source: str  # Its name in a checkpoint.
  stage: int
  inputs: tuple[int, ...]  # The width of each layer that it reads.
  hidden: int  # The width of the unit's result.
  outputs: int  # The channels that it makes.
  stride: int = 1
  groups: int = 1

  @property
  def keeps_shape(self) -> bool:
    return self.stride == 1 and sum(self.inputs) == self.outputs

  @property
  def required(self) -> bool:
    """Whether the only way through it is the unit."""
    if self.kind == "inverted":
      return not self.keeps_shape
    return self.kind == "transition"


@dataclasses.dataclass(frozen=True)
class Architecture:
  family: str  # "densenet", "resnet" or "mobilenet"; it sets stem and head.
  stem: int  # The first convolution's width.
  blocks: tuple[Block, ...]


def densenet(
  depths: Sequence[int], growth: int = 32, stem: int = 64
) -> Architecture:
  blocks = []
  inputs: tuple[int, ...] = (stem,)
  for stage, depth in enumerate(depths):
    if stage:
      name, half = f"features.transition{stage}", sum(inputs) // 2
      blocks.append(Block("transition", name, stage - 1, inputs, half, half))
      inputs = (half,)
    for index in range(depth):
      name = f"features.denseblock{stage + 1}.denselayer{index + 1}"
      blocks.append(Block("dense", name, stage, inputs, 4 * growth, growth))
      inputs += (growth,)
  return Architecture("densenet", stem, tuple(blocks))


def resnet(
  depths: Sequence[int], bottleneck: int = 0, groups: int = 1, stem: int = 64
) -> Architecture:
  """`bottleneck` is the first stage's inner width; 0 gives basic blocks."""

  def blocks(width: int) -> Iterator[Block]:
    for stage, depth in enumerate(depths):
      outputs = (4 * stem if bottleneck else stem) << stage
      for index in range(depth):
        yield Block(
          "bottleneck" if bottleneck else "basic",
          f"layer{stage + 1}.{index}",
          stage,
          (width,),
          bottleneck << stage or width,
          outputs,
          2 if stage and not index else 1,
          groups,
        )
        width = outputs

  return Architecture("resnet", stem, tuple(blocks(stem)))


def _mobilenet() -> Architecture:
  blocks, width = [], 16
  stages = zip(
    (24, 32, 64, 96, 160, 320),
    (2, 3, 4, 3, 3, 1),
    (2, 2, 2, 1, 2, 1),
    strict=True,
  )
  for stage, (outputs, depth, stride) in enumerate(stages):
    for index in range(depth):
      name, step = f"blocks.{stage + 1}.{index}", 1 if index else stride
      blocks.append(
        Block("inverted", name, stage, (width,), 6 * width, outputs, step)
      )
      width = outputs
  return Architecture("mobilenet", 32, tuple(blocks))


BUILDERS: dict[str, Callable[[], Architecture]] = {
  "densenet121": functools.partial(densenet, (6, 12, 24, 16)),
  "mobilenetv2_100": _mobilenet,
  "resnet18": functools.partial(resnet, (2, 2, 2, 2)),
  "resnet34": functools.partial(resnet, (3, 4, 6, 3)),
  "resnet50": functools.partial(resnet, (3, 4, 6, 3), 64),
  "resnet101": functools.partial(resnet, (3, 4, 23, 3), 64),
  "resnext50_32x4d": functools.partial(resnet, (3, 4, 6, 3), 128, 32),
  "resnext101_32x8d": functools.partial(resnet, (3, 4, 23, 3), 256, 32),
  "tiny": functools.partial(densenet, (1, 1), 8, 16),
}


def named(name: str) -> Architecture:
  if name not in BUILDERS:
    raise errors.UserError(
      f"The architecture is {name!r}; use one of {', '.join(BUILDERS)}."
    )
  return BUILDERS[name]()
