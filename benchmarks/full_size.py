"""Writes backbones of the papers' sizes, with random weights."""

from collections.abc import Iterable
import json
import pathlib
import re
from typing import Any

from benchmarks import common
from vlm_jax.backbones import clip
from vlm_jax.backbones import tokenizer
from vlm_jax.tasks.distime import prompts

_NAMES = (
  "model_type num_key_value_heads vocab_size hidden_size num_hidden_layers "
  "num_attention_heads intermediate_size"
).split()
_DECODERS = {
  "1b": ("qwen2", 2, 151674, 896, 24, 14, 4864),
  "8b": ("llama", 8, 92553, 4096, 32, 32, 14336),
}


def describe_internvl(
  folder: pathlib.Path, size: str, texts: Iterable[str] = ()
) -> None:
  """Writes a config, and a tokenizer with the whole words of these texts."""
  config = dict(
    model_type="internvl",
    vision_config=dict(attention_bias=True),
    text_config=dict(zip(_NAMES, _DECODERS[size], strict=True)),
    tie_word_embeddings=False,
  )
  (folder / "config.json").write_text(json.dumps(config))
  words = re.findall("[A-Za-z]+", repr([prompts.WORDINGS["paper"], *texts]))
  special = ["<|im_start|>", "<|im_end|>", "<img>", "</img>"]
  tokenizer.of_bytes(special, words).save(folder)


def add_weights(folder: pathlib.Path, auto_model: Any) -> None:
  """Adds random weights to a folder that holds a config."""
  import torch  # `describe_internvl` alone needs neither.
  import transformers

  torch.manual_seed(0)
  config = transformers.AutoConfig.from_pretrained(folder)
  with torch.device(common.torch_device()):
    auto_model.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def random_t5(folder: pathlib.Path, words: Iterable[str]) -> str:
  """Writes T5-base, with a tokenizer of these words."""
  import transformers

  transformers.T5Config(
    d_model=768,
    d_ff=3072,
    num_layers=12,
    num_heads=12,
    decoder_start_token_id=0,
  ).save_pretrained(folder)
  # Every id is a word, so that two answers cannot agree by being empty.
  words = [*words, *(f"w{i}" for i in range(16_000))]
  tokenizer.of_bytes(["<pad>", "</s>"], words, special_first=True).save(folder)
  add_weights(folder, transformers.AutoModelForSeq2SeqLM)
  return str(folder)


def random_clip(folder: pathlib.Path, words: Iterable[str]) -> str:
  """Writes CLIP ViT-B/16, with a tokenizer of these words."""
  import transformers

  spelling = tokenizer.of_bytes(clip.MARKS, words)
  spelling.save(folder)
  [end] = spelling.markup(clip.MARKS[1])
  transformers.CLIPConfig(
    vision_config=dict(patch_size=16), text_config=dict(eos_token_id=int(end))
  ).save_pretrained(folder)
  add_weights(folder, transformers.AutoModel)
  return str(folder)
