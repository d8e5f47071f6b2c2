"""The packed reader against a padded Fusion-in-Decoder, and the release."""

import json
import pickle
import re

import hypothesis
from hypothesis import strategies as st
import jax
import numpy as np
import pytest
import torch
import transformers

from tests import support
from vlm_jax import loading
from vlm_jax.backbones import t5
from vlm_jax.data import pipeline
from vlm_jax.tasks.kat import passages
from vlm_jax.tasks.kat import reader
from vlm_jax.tasks.kat import records

TOKENIZER = t5.fetch("tiny").tokenizer
KNOWLEDGE = records.Knowledge(
  tuple(records.Explicit("cat", "pet" * n) for n in (1, 9, 2)),
  (records.Implicit("dog", "barks"),),
)
CROSS = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
  """A random T5, saved under the names that the authors' wrappers give it."""
  torch.manual_seed(0)
  folder = tmp_path_factory.mktemp("release")
  shape = dict(
    d_model=32, d_ff=48, d_kv=8, num_heads=2, num_layers=2, dropout_rate=0.0
  )
  config = transformers.T5Config(
    vocab_size=TOKENIZER.size, decoder_start_token_id=0, **shape
  )
  model = transformers.T5ForConditionalGeneration(config).eval()
  tensors = {
    re.sub(
      r"^encoder\.",
      "encoder.encoder.",
      re.sub(r"^(encoder.block.\d)", r"\1.module", k),
    ): x
    for k, x in model.state_dict().items()
  }
  torch.save(
    tensors | {CROSS: torch.randn(32, 2)}, folder / "pytorch_model.bin"
  )
  (folder / "config.json").write_text(
    json.dumps(
      shape
      | dict(
        model_type="t5", architectures=["FiDT5"], vocab_size=TOKENIZER.size
      )
    )
  )
  TOKENIZER.save(folder)
  return folder, model


@pytest.mark.parametrize(
  "reasoning, positions", [("tokens", True), ("pooled", False), ("none", False)]
)
def test_the_loss_is_a_padded_fusion_in_decoders(
  release, reasoning, positions, monkeypatch
):
  folder, theirs = release
  overrides = {
    "dtype": "float32",
    "model.dropout": 0,
    "model.reasoning": reasoning,
    "model.official_context_positions": positions,
  }
  task = loading.setup(None, str(folder), overrides).task
  packer, target = task.packer, task.packer.target("cat")
  rows = packer.rows("Who?", KNOWLEDGE)
  inputs = dict(
    packed=packer.pack(rows, len(rows) + 1), target=passages.padded(target, 6)
  )
  loss = jax.jit(task.loss)(
    task.init(), pipeline.stack([inputs]), jax.random.key(0)
  )

  texts = packer.texts("Who?", KNOWLEDGE)
  assert len(texts) == (1 if reasoning == "none" else 4)
  assert "title: cat context: cat is a pet" in texts[0]
  ids = torch.tensor(
    np.array(
      [passages.padded(TOKENIZER.encode(t), packer.limit) for t in texts]
    )
  ).long()
  mask = ids >= 0
  states = theirs.encoder(ids.clamp(0), attention_mask=mask)[0]
  if reasoning == "pooled":
    states, mask = (
      (states * mask[..., None]).sum(1) / mask.sum(1)[:, None],
      mask[:, 0],
    )
  if positions:
    offsets = torch.arange(mask.numel()) - torch.arange(len(target))[:, None]
    buckets = (
      theirs.decoder.block[0]
      .layer[0]
      .SelfAttention._relative_position_bucket(offsets, False)
    )
    bias = torch.load(folder / "pytorch_model.bin")[CROSS][buckets].movedim(
      -1, 0
    )[None]
    bias = bias.masked_fill(~mask.flatten(), -1e9)
    for block in theirs.decoder.block:
      layer = block.layer[1].EncDecAttention
      monkeypatch.setattr(
        layer,
        "forward",
        lambda *a, run=layer.forward, **k: run(
          *a, **k | {"position_bias": bias}
        ),
      )
  expected = theirs(
    encoder_outputs=(states.reshape(1, -1, 32),),
    attention_mask=mask.reshape(1, -1),
    labels=torch.tensor([target]),
  ).loss
  assert float(loss.total) == pytest.approx(expected.item(), 1e-5)


def test_the_authors_pickles_are_scored_without_running_them(
  release, tmp_path, capsys
):
  class Trap:
    def __reduce__(self):
      return open, (str(tmp_path / "ran"), "w")

  key = "a.jpg#7"
  contents = {
    "val2014": ({key: "Who?"}, {key: ["cat"] * 10}),
    "wikidata_okvqa_val2014_topentities": {
      "a.jpg": ([("cat", "pet")], [np.float32(1), Trap()])
    },
    "gpt3_okvqa_val2014_answers": {key: [("cat", "it purrs")]},
  }
  for name, content in contents.items():
    (tmp_path / f"{name}.pkl").write_bytes(pickle.dumps(content))
  status, [scores], _ = support.run(
    capsys,
    "eval",
    f"--config={support.ROOT}/configs/kat.py:okvqa",
    f"--model={release[0]}",
    f"--workdir={tmp_path / 'out'}",
    "--config.model.entries=3",
    "--config.data.name=kat_pickles",
    f"--config.data.root={tmp_path}",
  )
  assert (status, scores["candidate_1_accuracy"]) == (0, 100)
  read = json.loads((tmp_path / "out/knowledge.jsonl").read_text())["knowledge"]
  assert [item.get("label") for item in read] == ["cat"] * 3 + [None]
  assert sum(item["attention"] for item in read) == pytest.approx(1, abs=1e-3)
  assert not (tmp_path / "ran").exists()


@hypothesis.given(
  st.lists(st.text(max_size=80), max_size=12), st.integers(32, 140)
)
def test_packing_keeps_every_passage_whole(descriptions, limit):
  packer = passages.Packer(TOKENIZER, "paper", limit, False, False)
  knowledge = records.Knowledge(
    tuple(records.Explicit("</s>", d) for d in descriptions)
  )
  rows = packer.rows("q", knowledge)
  packed = packer.pack(rows, len(rows))
  for number, text in enumerate(packer.texts("q", knowledge)):
    own = packed.passages == number
    assert own.any(1).sum() == 1
    assert packed.tokens[own].tolist() == TOKENIZER.encode(text)[
      : limit - 1
    ] + [t5.STOP]
    assert (packed.tokens[own] == t5.STOP).sum() == 1
  assert sum(len(row) <= packer.length / 2 for row in rows) <= 1


def test_a_guess_says_whose_it_is():
  packer = passages.Packer(TOKENIZER, "numbered", 64, False, False)
  guesses = records.Implicit("cat", "fur"), records.Implicit("{rank}", "barks")
  assert packer.texts("Who?", records.Knowledge(implicit=guesses)) == [
    "question: Who? candidate 1: cat evidence: fur",
    "question: Who? candidate 2: {rank} evidence: barks",
  ]


@pytest.mark.usefixtures("one_device")
def test_rows_in_groups_give_the_same_loss_and_gradients(release, monkeypatch):
  overrides = {"dtype": "float32", "model.dropout": 0}
  task = loading.setup(None, str(release[0]), overrides).task
  packer, target = task.packer, passages.padded(task.packer.target("cat"), 6)
  batch = pipeline.stack(
    dict(packed=packer.pack(packer.rows("Who?", read), 7), target=target)
    for read in (records.Knowledge(), KNOWLEDGE)
  )

  params = task.init()

  def run():
    def loss(params, batch):
      return task.loss(params, batch, jax.random.key(0)).total

    traced = jax.jit(jax.value_and_grad(loss)).trace(params, batch)
    return traced.lower().compile()(params, batch), "cond[" in str(traced.jaxpr)

  whole, skips = run()
  assert not skips
  monkeypatch.setattr(reader, "_LARGE", 0)
  grouped, skips = run()
  errors = jax.tree.map(support.relative_error, grouped, whole)
  assert skips and max(jax.tree.leaves(errors)) < 1e-5
