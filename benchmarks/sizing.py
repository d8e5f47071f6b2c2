"""Compiles DisTime's training step at the paper's sizes, on simulated devices.

python -m benchmarks.sizing [--rows 8b:1,8,1 8b:8,8,1]

A row is a size and a mesh of data, fsdp and tensor. Nothing is downloaded: the
backbone is a config, and a tokenizer of whole words.
"""

import argparse
import json
import os
import pathlib
import re
import tempfile

from benchmarks import common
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
_BATCH = 128


def _write_backbone(folder: pathlib.Path, size: str) -> None:
  config = dict(
    model_type="internvl",
    vision_config=dict(attention_bias=True),
    text_config=dict(zip(_NAMES, _DECODERS[size], strict=True)),
    tie_word_embeddings=False,
  )
  (folder / "config.json").write_text(json.dumps(config))
  words = re.findall("[A-Za-z]+", repr(prompts.WORDINGS["paper"]))
  special = ["<|im_start|>", "<|im_end|>", "<img>", "</img>"]
  tokenizer.of_bytes(special, words).save(folder)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("--rows", nargs="+", default=["8b:1,8,1", "8b:1,64,1"])
  args, flags = parser.parse_known_args()
  # Unoptimised machine code compiles sooner, and needs the same memory.
  os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
  for row in args.rows:
    size, mesh = row.split(":")
    data, fsdp, tensor = map(int, mesh.split(","))
    with tempfile.TemporaryDirectory() as folder:
      _write_backbone(pathlib.Path(folder), size)
      seconds, [costs] = common.timed(
        common.command,
        "--config=configs/distime.py:charades_sta",
        f"--dry_run={data * fsdp * tensor}",
        "--config.data.name=rendered_moments_tiny",
        f"--config.model.backbone={folder}",
        f"--config.mesh.fsdp={fsdp}",
        f"--config.mesh.tensor={tensor}",
        f"--config.microbatches={_BATCH // (data * fsdp)}",
        *flags,
      )
    common.report(size=size, seconds=seconds, **costs)


if __name__ == "__main__":
  main()
