"""Imports the authors' checkpoints of ZegCLIP and CLIP-RC, by tensor name."""

from collections.abc import Mapping
import dataclasses
import pathlib
import re
from typing import Any

import numpy as np

from vlm_jax import errors
from vlm_jax.backbones import dual_encoder
from vlm_jax.backbones import weights
from vlm_jax.data import pickled
from vlm_jax.tasks.segmentation import heads
from vlm_jax.tasks.segmentation.datasets import classes as listed

Layout = Mapping[str, Any]

_PROMPTS = "backbone.prompt_embeddings"
_DEEP_PROMPTS = "backbone.deep_prompt_embeddings"
_REGIONS = "backbone.region_level_bridge"
_POSITIONS = "backbone.positional_embedding"
_LAST = f"decode_head.decoder_1.layers.{heads.DEPTH - 1}"
# Tensors that no output of the official code depends on.
_DEAD = re.compile(
  r"decode_head\..*\.(self_attn|norm1)\.|.*(empty_weight|attn_mask)$|"
  rf"{_LAST}\.(?!multihead_attn\.[qk]\.)"
)


def describe(path: pathlib.Path) -> dict[str, Any] | None:
  """Returns what a checkpoint's shapes say, or None if it is not theirs."""
  tensors = pickled.tensors(path)
  if _PROMPTS not in tensors:
    return None
  return dict(
    head="clip_rc" if _REGIONS in tensors else "zegclip",
    num_prompts=tensors[_PROMPTS].shape[-2],
  )


def _openai_blocks(theirs: str, ours: str, depth: int) -> list[weights.Entry]:
  rows = []
  for i in range(depth):
    old, new = (
      f"{theirs}.transformer.resblocks.{i}",
      f"{ours}/blocks/layers_{i}",
    )
    rows += [
      weights.Entry(
        f"{old}.attn.in_proj_{part}",
        tuple(f"{new}/attention/{n}/{part}" for n in ("query", "key", "value")),
      )
      for part in ("weight", "bias")
    ]
    rows += weights.linear(f"{old}.attn.out_proj", f"{new}/attention/out")
    rows += weights.linear(f"{old}.mlp.c_fc", f"{new}/mlp/up")
    rows += weights.linear(f"{old}.mlp.c_proj", f"{new}/mlp/down")
    rows += weights.norm(f"{old}.ln_1", f"{new}/attention_norm")
    rows += weights.norm(f"{old}.ln_2", f"{new}/mlp_norm")
  return rows


def _linears(theirs: str, ours: str, **names: str) -> list[weights.Entry]:
  return [
    entry
    for old, new in names.items()
    for entry in weights.linear(f"{theirs}.{old}", f"{ours}/{new}")
  ]


def _layer(theirs: str, ours: str) -> list[weights.Entry]:
  parts = dict(q="query", k="key", v="value", proj="out")
  return [
    *_linears(f"{theirs}.multihead_attn", f"{ours}/attention", **parts),
    *_linears(theirs, f"{ours}/mlp", linear1="up", linear2="down"),
    *weights.norm(f"{theirs}.norm2", f"{ours}/attention_norm"),
    *weights.norm(f"{theirs}.norm3", f"{ours}/mlp_norm"),
  ]


def _head_table(regional: bool) -> list[weights.Entry]:
  head = "decode_head"
  rows = _linears(head, "head", q_proj="descriptors")
  if not regional:
    for i in range(heads.DEPTH - 1):
      rows += _layer(f"{head}.decoder_1.layers.{i}", f"head/layers_{i}")
    last = f"{_LAST}.multihead_attn"
    return rows + _linears(last, "head", q="query", k="key")
  recovery = f"{head}.recovery_decoder"
  for old, side, new in (("q", "q", "queries"), ("v", "k", "patches")):
    for i in range(heads.DEPTH):
      theirs = f"{head}.decoder_{old}.layers.{i}"
      rows += _layer(theirs, f"head/decoder/{new}_{i}")
    rows += _layer(f"{recovery}.decouple_{old}.0", f"head/recovery/{new}_0")
    ends = {f"linear_{side}_{end}": f"{new}_{end}" for end in ("in", "out")}
    rows += _linears(recovery, "head", **ends)
  return rows + _linears(head, "head", lateral_proj="alignment")


def _image_table(config: Any, regional: bool) -> list[weights.Entry]:
  """Returns the table of all but the text tower."""
  vision, tower = config.vision, "image/tower"
  patch = (vision.blocks.width, 3, vision.patch_size, vision.patch_size)
  return [
    weights.tensor("backbone.conv1.weight", f"{tower}/patches/weight", *patch),
    weights.tensor("backbone.class_embedding", f"{tower}/class_token"),
    weights.tensor(_POSITIONS, f"{tower}/positions"),
    *weights.norm("backbone.ln_pre", f"{tower}/first_norm"),
    *_openai_blocks("backbone", tower, vision.blocks.depth),
    *weights.norm("backbone.ln_post", f"{tower}/norm"),
    weights.tensor("backbone.proj", "image/projection/weight"),
    weights.tensor(_PROMPTS, "tower/prompts/tokens"),
    *weights.linear("backbone.prompt_proj", "tower/prompts/projection"),
    *weights.norm("backbone.prompt_norm", "tower/prompt_norm"),
    *[weights.tensor(_REGIONS, "tower/region_offsets")] * regional,
    *_head_table(regional),
  ]


def _text_table(config: Any) -> list[weights.Entry]:
  text = "text_encoder"
  return [
    weights.tensor(f"{text}.token_embedding.weight", "text/embedding"),
    weights.tensor(f"{text}.positional_embedding", "text/positions"),
    *_openai_blocks(text, "text", config.text.depth),
    *weights.norm(f"{text}.ln_final", "text/norm"),
    weights.tensor(f"{text}.text_projection", "text/projection/weight"),
  ]


def table(config: Any, regional: bool) -> list[weights.Entry]:
  return _image_table(config, regional) + _text_table(config)


def load(
  checkpoint: weights.Checkpoint, entries: list[weights.Entry], layout: Layout
) -> dict[str, Any]:
  """Loads every parameter of the model, or none."""
  if odd := layout.keys() ^ {path for e in entries for path in e.ours}:
    raise errors.UserError(
      f"The settings do not fit the checkpoint: only one has {min(odd)}."
    )
  return weights.load(checkpoint, entries, layout)


def classes(templates: str) -> tuple[list[str], set[str]]:
  """Returns the classes of a checkpoint's dataset, and the seen ones."""
  names, unseen = (
    (listed.VOC, listed.VOC_UNSEEN)
    if templates == "paper_voc"
    else (listed.COCO_STUFF, listed.COCO_STUFF_UNSEEN)
  )
  return list(names), set(names) - {names[i] for i in unseen}


def converted(theirs: Mapping[str, Any]) -> weights.Checkpoint:
  """Drops dead tensors, and rewrites those that we store in another form."""
  tensors = {name: x for name, x in theirs.items() if not _DEAD.match(name)}

  def rewrite(name: str, change: Any, *others: str) -> None:
    if name not in theirs:
      return  # The table says whether it is needed.

    def read() -> np.ndarray:
      try:
        return change(*(theirs[n]() for n in (name, *others)))
      except (KeyError, IndexError, ValueError) as error:
        raise errors.UserError(
          f"The checkpoint's {name} does not fit with {', '.join(others)}."
        ) from error

    tensors[name] = read

  rewrite("backbone.proj", np.transpose)
  rewrite("text_encoder.text_projection", np.transpose)
  rewrite(_PROMPTS, lambda *parts: np.concatenate(parts), _DEEP_PROMPTS)
  tensors.pop(_DEEP_PROMPTS, None)
  rewrite(
    _REGIONS,
    lambda rows, token, positions: rows - token - positions[0],
    "backbone.class_embedding",
    _POSITIONS,
  )
  return tensors


def backbone(
  path: pathlib.Path, source: str, side: int
) -> dual_encoder.Backbone:
  """Returns a checkpoint's tensors, with the CLIP `source`'s description."""
  clip = dual_encoder.fetch(source, ["clip"], with_weights=False)
  # Their table of positions is already resized to the window.
  vision = clip.source_config["vision_config"] | {"image_size": side}
  return dataclasses.replace(
    clip,
    source_config=clip.source_config | {"vision_config": vision},
    checkpoint=converted(pickled.tensors(path)),
  )
