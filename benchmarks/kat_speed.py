"""Times KAT's reader and indexing beside `transformers`.

python -m benchmarks.kat_speed OKVQA KNOWLEDGE [--backbone google/flan-t5-small]

The reader gets four OK-VQA questions with 40 entries each. The peer is plain
Fusion-in-Decoder, with every passage padded to 64 tokens. Neither side uses
dropout, so that their losses agree.
"""

import argparse
import functools
import pathlib
import tempfile

import jax
import numpy as np
import torch
import transformers

from benchmarks import common
from benchmarks import full_size
from vlm_jax import loading
from vlm_jax import memory
from vlm_jax.data import pipeline
from vlm_jax.tasks.kat import entries as entries_lib
from vlm_jax.tasks.kat import passages
from vlm_jax.tasks.kat import records
from vlm_jax.tasks.kat.datasets import layouts
from vlm_jax.training import step as step_lib

_BATCH, _ENTRIES, _TOKENS = 4, 40, 64


class _Peer:
  def __init__(self, name: str, dtype: str, texts: list[list[str]]) -> None:
    self._texts = [text for own in texts for text in own]
    self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    self._model = (
      transformers.T5ForConditionalGeneration.from_pretrained(
        name, dtype=getattr(torch, dtype)
      )
      .to(common.torch_device())
      .eval()
    )
    self._adam = torch.optim.AdamW(self._model.parameters(), 1e-12)

  def _encode(self) -> dict:
    inputs = self._tokenizer(
      self._texts,
      padding="max_length",
      truncation=True,
      max_length=_TOKENS,
      return_tensors="pt",
    ).to(self._model.device)
    out = self._model.encoder(**inputs)
    out.last_hidden_state = out[0].reshape(_BATCH, _ENTRIES * _TOKENS, -1)
    return dict(
      encoder_outputs=out, attention_mask=inputs.attention_mask.view(_BATCH, -1)
    )

  @torch.inference_mode()
  def answer(self, steps: int) -> list[str]:
    ids = self._model.generate(**self._encode(), max_new_tokens=steps)
    return [
      text.strip()
      for text in self._tokenizer.batch_decode(ids, skip_special_tokens=True)
    ]

  def step(self, targets: np.ndarray) -> float:
    labels = torch.tensor(np.where(targets < 0, -100, targets))
    labels = labels.to(self._model.device, torch.long)
    self._adam.zero_grad()
    logits = self._model(**self._encode(), labels=labels).logits.float()
    each = torch.nn.functional.cross_entropy(
      logits.mT, labels, reduction="none"
    )
    loss = (each.sum(1) / (labels >= 0).sum(1)).mean()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
    self._adam.step()
    return float(loss.detach())


def _reader(setup, questions, entries, args: argparse.Namespace) -> None:
  task, config, packer = setup.task, setup.config, setup.task.packer
  knowledge = [
    records.Knowledge(
      tuple(records.Explicit(*e[1:]) for e in entries[i::_BATCH][:_ENTRIES])
    )
    for i in range(_BATCH)
  ]
  pairs = [(q.text, own) for q, own in zip(questions, knowledge, strict=True)]
  texts = [packer.texts(*pair) for pair in pairs]
  peers = {
    dtype: _Peer(config.model.backbone, dtype, texts)
    for dtype in args.peer_dtypes
  }
  params = task.init()
  predictor = task.predictor(params)

  def mostly_agree(ours: list, theirs: list) -> None:
    np.testing.assert_array_less(0.4, np.mean(np.equal(ours, theirs)))

  common.race(
    "kat_answer",
    lambda: [answer.text for answer in predictor.read(questions, knowledge)],
    {
      d: functools.partial(p.answer, config.predict.max_new_tokens)
      for d, p in peers.items()
    },
    args.rounds,
    mostly_agree,
  )
  targets = np.stack(
    [passages.padded(packer.target(q.answers[0]), 8) for q in questions]
  )
  optimizer = step_lib.make_optimizer(config.optimizer, 10**9)
  state = step_lib.initial_state(params, optimizer, 0, setup.mesh)
  step = step_lib.make_step(task.loss, optimizer, state, setup.mesh)

  def ours() -> float:
    nonlocal state
    rows = [packer.rows(*pair) for pair in pairs]
    packed = pipeline.stack(
      packer.pack(own, max(map(len, rows))) for own in rows
    )
    with jax.set_mesh(setup.mesh):
      state, values = step(
        state, {}, pipeline.stack([dict(packed=packed, target=targets)])
      )
    return float(values["loss"])

  common.race(
    "kat_train",
    ours,
    {dtype: functools.partial(p.step, targets) for dtype, p in peers.items()},
    args.rounds,
    functools.partial(np.testing.assert_allclose, rtol=0.05),
  )


def _index(embedder, entries, args: argparse.Namespace) -> None:
  texts = [*map(records.sentence, entries[: args.indexed])]
  tokenizer = transformers.AutoTokenizer.from_pretrained(embedder.source)

  def peer(dtype: str):
    model = transformers.SiglipTextModel.from_pretrained(
      embedder.source, dtype=getattr(torch, dtype)
    ).to(common.torch_device())

    @torch.inference_mode()
    def run() -> np.ndarray:
      ids = tokenizer(
        texts, padding="max_length", truncation=True, return_tensors="pt"
      ).input_ids.to(model.device)
      vectors = torch.cat([model(part).pooler_output for part in ids.split(32)])
      return torch.nn.functional.normalize(vectors.float()).cpu().numpy()

    return run

  common.race(
    "kat_index",
    lambda: embedder.encode_texts(texts),
    {dtype: peer(dtype) for dtype in args.peer_dtypes},
    args.rounds,
    lambda a, b: np.testing.assert_array_less(0.99, np.sum(a * b, -1)),
  )


def _compare(args: argparse.Namespace) -> None:
  overrides = {"model.backbone": args.backbone, "model.dropout": 0}
  setup = loading.setup(
    "configs/kat.py:okvqa",
    None,
    overrides | {"model.retrieval.encoder": args.encoder},
  )
  known = entries_lib.read([args.knowledge])
  order = np.random.default_rng(0).permutation(len(known))
  entries = [known[i] for i in order]
  questions = [*layouts.okvqa(args.okvqa, "val")][:_BATCH]
  _reader(setup, questions, entries, args)
  _index(setup.task.embedder, entries, args)


def main() -> None:
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("okvqa", type=pathlib.Path)
  parser.add_argument("knowledge", type=pathlib.Path)
  parser.add_argument("--backbone", default="google/flan-t5-small")
  parser.add_argument("--encoder", default="google/siglip-base-patch16-224")
  parser.add_argument("--indexed", type=int, default=256)
  parser.add_argument("--peer_dtypes", nargs="+", default=["bfloat16"])
  parser.add_argument("--random_weights", action="store_true")
  parser.add_argument("--rounds", type=int, default=2)
  args = parser.parse_args()
  memory.use_huge_pages("benchmarks.kat_speed")
  with tempfile.TemporaryDirectory() as folder:
    if args.random_weights:
      args.backbone = full_size.random_copy(
        args.backbone,
        pathlib.Path(folder, "reader"),
        transformers.AutoModelForSeq2SeqLM,
      )
      args.encoder = full_size.random_copy(
        args.encoder, pathlib.Path(folder, "encoder"), transformers.AutoModel
      )
    _compare(args)


if __name__ == "__main__":
  main()
