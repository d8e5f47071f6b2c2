"""Starts a 3D network from a 2D one's weights, as timm names them."""

from collections.abc import Iterator
import dataclasses
import functools

import numpy as np

from vlm_jax import errors
from vlm_jax.backbones import hub
from vlm_jax.backbones import weights
from vlm_jax.data import text
from vlm_jax.tasks.droppath import architectures
from vlm_jax.tasks.droppath import network

_NORM = dict(
  scale="weight", bias="bias", mean="running_mean", var="running_var"
)
_TAPS = {"mean": [1 / 3] * 3, "difference": [-0.5, 0.0, 0.5]}
_UNUSED = ("fc.", "classifier.")

# Our module, its convolution and its norm; a dash where there is none.
_ENDS = {
  "densenet": "stem/conv features.conv0 features.norm0, head - features.norm5",
  "resnet": "stem/conv conv1 bn1",
  "mobilenet": "stem/conv conv_stem bn1, head/conv conv_head bn2, "
  "stem/middle blocks.0.0.conv_dw blocks.0.0.bn1, "
  "stem/out blocks.0.0.conv_pw blocks.0.0.bn2",
}
_BLOCKS = {
  "dense": "/s conv1 norm1, /t conv1 norm1, /out conv2 norm2",
  "transition": "/s conv norm, /t conv norm",
  "basic": "/middle conv1 bn1, /out conv2 bn2",
  "bottleneck": "/s conv1 -, /t conv1 -, / - bn1, /middle conv2 bn2, "
  "/out conv3 bn3",
  "inverted": "/s conv_pw bn1, /t conv_pw bn1, /middle conv_dw bn2, "
  "/out conv_pwl bn3",
}
_SKIP = ", /skip downsample.0 downsample.1"


@dataclasses.dataclass(frozen=True)
class Backbone:
  architecture: str
  checkpoint: weights.Checkpoint | None = None


def fetch(source: str, *, with_weights: bool = True) -> Backbone:
  """Opens a timm hub id or folder; an architecture's name has no weights."""
  if source in architectures.BUILDERS:
    return Backbone(source)
  folder = hub.locate(source, with_weights=with_weights)
  config = hub.read_config(folder)
  with text.at(f"{source}, which must be a timm model"):
    name, pixels = config["architecture"], config["pretrained_cfg"]
    if (*pixels["mean"], *pixels["std"]) != network.MEAN + network.STD:
      raise errors.UserError(f"{source} does not scale pixels as ImageNet's.")
  return Backbone(name, weights.open_folder(folder) if with_weights else None)


def _names(table: str, ours: str = "", theirs: str = "") -> Iterator[tuple]:
  for row in table.split(","):
    module, conv, norm = row.split()
    module = ours + module.rstrip("/")
    if conv != "-":
      yield f"{module}/kernel", f"{theirs}{conv}.weight"
    if norm != "-":
      for own, name in _NORM.items():
        yield f"{module}/norm/{own}", f"{theirs}{norm}.{name}"


def sources(architecture: architectures.Architecture) -> dict[str, str]:
  """Returns the 2D tensor that each of a template's parameters starts from."""
  found = dict(_names(_ENDS[architecture.family]))
  for index, block in enumerate(architecture.blocks):
    skips = architecture.family == "resnet" and not block.keeps_shape
    table = _BLOCKS[block.kind] + _SKIP * skips
    found.update(_names(table, f"blocks_{index}", f"{block.source}."))
  return found


def inflate(
  checkpoint: weights.Checkpoint,
  config: network.Config,
  temporal: str,
) -> weights.Checkpoint:
  """Returns a template's parameters, but for its gates and classifier.

  Args:
    checkpoint: The 2D network.
    config: The 3D one; its strategy is not read.
    temporal: How t spreads its 2D kernel over three frames: "mean", or
      "difference", the next frame less the last.
  """
  names = sources(config.architecture)
  weights.check_names(
    {
      name
      for name in checkpoint
      if not name.startswith(_UNUSED) and not name.endswith("_tracked")
    },
    set(names.values()),
  )

  identities = {
    f"blocks_{index}/{branch}/kernel": block.hidden
    for index, block in enumerate(config.architecture.blocks)
    for branch in "st"
    if block.kind == "basic"  # It has no 1x1 kernel to start from.
  }

  def read(path: str) -> np.ndarray:
    if path in identities:
      flat = np.eye(identities[path], dtype=np.float32)[None, None]
    elif (flat := checkpoint[names[path]]()).ndim == 4:
      flat = flat.transpose(2, 3, 1, 0)
    else:
      return flat
    frames = config.stem_frames if path == "stem/conv/kernel" else 1
    taps = _TAPS[temporal] if "/t/" in path else [1 / frames] * frames
    return np.multiply.outer(taps, flat)

  return {path: functools.partial(read, path) for path in (*names, *identities)}
