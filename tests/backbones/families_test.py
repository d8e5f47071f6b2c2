"""InternVL and LLaVA-OneVision against small random `transformers` models."""

import json
import math

from flax import linen as nn
import jax
import numpy as np
import pytest
import torch
import transformers

from tests import support
from tests.backbones import oracles
from vlm_jax import errors
from vlm_jax.backbones import hub
from vlm_jax.backbones import pretrained
from vlm_jax.backbones import tokenizer
from vlm_jax.backbones import weights
from vlm_jax.layers import resize


def _compare(theirs, folder):
  backbone, ours, variables = oracles.load(folder)
  config = backbone.config
  side, video = config.vision.image_size, config.connector.end_token
  frames = np.random.default_rng(0).integers(
    0, 256, (2, side, side, 3), np.uint8
  )
  count = 2 * config.grid_side(side) ** 2 + video
  tokens = np.array([5, 9, *[oracles.IMAGE] * count, 7, 30, 11])
  pixels = oracles.pixels(frames, config.vision)
  inputs = (
    {"pixel_values_videos": pixels[None]} if video else {"pixel_values": pixels}
  )
  with torch.no_grad():
    expected = theirs(input_ids=torch.tensor(tokens)[None], **inputs).logits[0]
  logits = jax.jit(ours.apply)(variables, tokens, frames, oracles.IMAGE)
  assert support.relative_error(logits, expected) < 1e-4
  return backbone, variables


@pytest.mark.parametrize("make", [oracles.internvl, oracles.onevision])
def test_logits_match(make, tmp_path):
  model = make()
  _compare(model, oracles.save(model, tmp_path))


@pytest.mark.parametrize("kind", ["qwen2", "llama"])
def test_the_makers_layout_loads_and_exports(kind, tmp_path):
  model = oracles.internvl(kind)
  folder = oracles.save_original(
    tmp_path / "a", *oracles.original_layout(model)
  )
  backbone, variables = _compare(model, folder)
  assert backbone.config.chat.opening.startswith("<s>") == (kind == "llama")

  backbone.save_for_transformers(tmp_path, weights.flatten(variables["params"]))
  loaded = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path)
  torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize(
  "damage, message",
  [
    (lambda c, t: t.pop("mlp1.1.bias"), "lacks mlp1.1.bias"),
    (lambda c, t: t.update(extra=torch.ones(1)), "does not explain: extra"),
    (lambda c, t: c["llm_config"].update(intermediate_size=64), "has shape"),
    (lambda c, t: c.update(ps_version="v1"), "ps_version"),
    (lambda c, t: c.pop("llm_config"), "llm_config"),
    (lambda c, t: c.update(model_type="gpt2"), "supported"),
  ],
)
def test_a_mismatch_is_an_error(damage, message, tmp_path):
  config, tensors = oracles.original_layout(oracles.internvl())
  damage(config, tensors)
  with pytest.raises(errors.UserError, match=message):
    oracles.load(oracles.save_original(tmp_path / "a", config, tensors))


def _tower(width, depth, heads, mlp, **more):
  return dict(
    hidden_size=width,
    num_hidden_layers=depth,
    num_attention_heads=heads,
    intermediate_size=mlp,
    **more,
  )


def _llm(kind, groups, vocabulary, *sizes):
  return _tower(
    *sizes, model_type=kind, num_key_value_heads=groups, vocab_size=vocabulary
  )


_INTERN = dict(model_type="internvl", vision_config=dict(attention_bias=True))
_SO400M = dict(patch_size=14, image_size=384)


@pytest.mark.parametrize(
  "config, tokens",
  [
    (
      dict(_INTERN, text_config=_llm("qwen2", 2, 151674, 896, 24, 14, 4864)),
      256,
    ),
    (
      dict(_INTERN, text_config=_llm("llama", 8, 92553, 4096, 32, 32, 14336)),
      256,
    ),
    (
      dict(
        model_type="llava_onevision",
        vision_config=_tower(
          1152, 26, 16, 4304, vision_use_head=False, **_SO400M
        ),
        text_config=_llm("qwen2", 4, 152128, 3584, 28, 28, 18944),
      ),
      196,
    ),
    (
      dict(
        model_type="smolvlm",
        scale_factor=3,
        vision_config=_tower(1152, 27, 16, 4304, **_SO400M),
        text_config=_llm("llama", 32, 49280, 2048, 24, 32, 8192),
      ),
      81,
    ),
  ],
  ids=["InternVL2.5-1B", "InternVL2.5-8B", "OneVision-7B", "SmolVLM2-2.2B"],
)
def test_full_sizes_trace(config, tokens):
  config = hub.with_defaults(
    json.loads(json.dumps(config)) | {"tie_word_embeddings": False}
  )
  ours = pretrained.architecture(config)
  count = sum(
    math.prod(x.shape) for x in nn.unbox(oracles.shapes(ours)).values()
  )
  with torch.device("meta"):
    theirs = transformers.AutoModelForImageTextToText.from_config(
      transformers.CONFIG_MAPPING[config["model_type"]](**config)
    )
  assert count == theirs.num_parameters()
  assert ours.grid_side(ours.vision.image_size) ** 2 == tokens


def test_patches_merge_as_in_the_official_code():
  vectors = support.vectors("distime")
  np.testing.assert_array_equal(
    resize.merge(vectors["shuffle.x"], 2), vectors["shuffle.out"]
  )


def test_a_sentencepiece_tokenizer_keeps_text_plain(tmp_path):
  reference = oracles.save_sentencepiece(tmp_path)
  (tmp_path / "saved").mkdir()
  tokenizer.pretrained(tmp_path).save(tmp_path / "saved")
  ours = tokenizer.reopen(tmp_path / "saved")
  assert ours.encode("the cat opens é") == reference.encode("the cat opens é")
  assert ours.markup("a<img><|im_end|>") == ["a", 290, 3]
  assert 3 in reference.encode("a<|im_end|>")
  assert ours.decode(ours.encode("a<|im_end|>")) == "a<|im_end|>"


def test_a_vocabulary_and_merges_make_a_tokenizer(tmp_path):
  """InternVL2.5-1B ships these two files and no tokenizer.json."""
  (tmp_path / "vocab.json").write_text(
    json.dumps({"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3})
  )
  (tmp_path / "merges.txt").write_text("#version: 0.2\na b\n")
  added = {"4": {"content": "<img>", "special": True}}
  config = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
  (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
  ours = tokenizer.pretrained(tmp_path)
  assert (ours.encode("abb"), ours.markup("<img>")) == ([2, 1], [4])
