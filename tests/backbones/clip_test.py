"""CLIP against `transformers`, on random weights."""

import jax
import numpy as np
import pytest
import tokenizers
import torch
import transformers

from tests import support
from tests.backbones import oracles
from vlm_jax.backbones import clip
from vlm_jax.backbones import dual_encoder
from vlm_jax.backbones import hub
from vlm_jax.backbones import weights


@pytest.mark.parametrize("pickle, side", [(False, 32), (True, 48)])
def test_scores_match(tmp_path, pickle, side):
  letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
  symbols = [*letters, *(f"{x}</w>" for x in letters), "ca", *clip.MARKS]
  spelling = transformers.CLIPTokenizer(
    vocab={s: i for i, s in enumerate(symbols)}, merges=[("c", "a")]
  )
  source = clip.tiny()[0]
  source["text_config"] |= dict(
    vocab_size=len(symbols), eos_token_id=len(symbols) - 1
  )
  torch.manual_seed(0)
  theirs = transformers.CLIPModel(transformers.CLIPConfig(**source)).eval()
  for parameter in theirs.parameters():
    parameter.data += 0.1 * torch.randn_like(parameter)
  spelling.save_pretrained(tmp_path)
  theirs.save_pretrained(tmp_path)
  if pickle:  # As the Hub has ViT-B/16.
    (tmp_path / "model.safetensors").unlink()
    counter = {"text_model.embeddings.position_ids": torch.arange(77)[None]}
    torch.save(theirs.state_dict() | counter, tmp_path / "pytorch_model.bin")

  ours = dual_encoder.DualEncoder(dual_encoder.fetch(str(tmp_path)), "float32")
  texts = ["A  Cat.", "two dogs, on a café's sofa"]
  images = np.random.default_rng(0).integers(
    256, size=(2, side, side, 3), dtype=np.uint8
  )
  with torch.no_grad():
    expected = theirs(
      **spelling(texts, padding=True, return_tensors="pt"),
      pixel_values=oracles.pixels(images, ours.config.vision),
      interpolate_pos_encoding=True,
    )
  vectors = jax.jit(ours.embed_images)(
    weights.within("image/", ours.params), images
  )
  assert support.relative_error(vectors, expected.image_embeds) < 1e-4
  logits = ours.scale * np.asarray(vectors) @ ours.embed_texts(texts).T
  assert support.relative_error(logits, expected.logits_per_image) < 1e-4


@pytest.mark.parametrize(
  "vision, text, size, count",
  [
    (dict(patch_size=16), {}, 512, 149_620_737),
    (
      dict(
        patch_size=14,
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=24,
        num_attention_heads=16,
      ),
      dict(hidden_size=768, intermediate_size=3072, num_attention_heads=12),
      768,
      427_616_513,
    ),
  ],
  ids=["B/16", "L/14"],
)
def test_published_parameter_counts(vision, text, size, count):
  source = dict(
    model_type="clip",
    vision_config=vision,
    text_config=text,
    projection_dim=size,
  )
  shapes = dual_encoder.shapes(clip.architecture(hub.with_defaults(source)))
  assert sum(x.size for x in jax.tree.leaves(shapes)) == count
