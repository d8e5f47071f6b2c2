"""Writes backbones of the papers' sizes, with random weights."""

from collections.abc import Iterable
import json
import pathlib
import re
import shutil
from typing import Any

from benchmarks import common
from vlm_jax.backbones import hub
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


def random_copy(source: str, folder: pathlib.Path, auto_model: Any) -> str:
  """Gives a model's config and tokenizer new weights; its own are not read."""
  ignore = shutil.ignore_patterns("*.safetensors", "*.bin")
  shutil.copytree(hub.locate(source, with_weights=False), folder, ignore=ignore)
  add_weights(folder, auto_model)
  return str(folder)
