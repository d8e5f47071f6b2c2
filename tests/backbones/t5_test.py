"""T5 against `transformers`, on real weights."""

import functools
import itertools

import jax
import numpy as np
import pytest
import torch
import transformers

from tests import support
from vlm_jax import sharding
from vlm_jax.backbones import generation
from vlm_jax.backbones import hub
from vlm_jax.backbones import t5
from vlm_jax.backbones import weights

PROMPT = (
  "translate English to German:" + " The old house by the river is red." * 18
)


@pytest.mark.parametrize(
  "name",
  [
    pytest.param("google-t5/t5-small", marks=pytest.mark.slow),
    "google/flan-t5-small",
  ],
)
def test_logits_and_text_match(name):
  backbone, folder = t5.fetch(name), hub.locate(name)
  model, mesh = (
    t5.T5(backbone.config),
    sharding.make_mesh(devices=jax.devices()[:1]),
  )
  params = backbone.load(
    model.config, weights.layout(mesh, t5.shapes(model), "float32")
  )
  variables = {"params": weights.unflatten(params)}
  theirs = transformers.T5ForConditionalGeneration.from_pretrained(folder)
  ids = np.array([[*backbone.tokenizer.encode(PROMPT), t5.STOP]])
  assert ids.size > 128  # Past the last bucket of distances.
  assert ids[0].tolist() == transformers.AutoTokenizer.from_pretrained(
    folder
  ).encode(PROMPT)
  assert t5.STOP not in backbone.tokenizer.encode("a </s> b")
  beams = 1 if "flan" in name else 3
  expected = theirs.generate(
    torch.tensor(ids),
    max_new_tokens=20,
    num_beams=beams,
    length_penalty=0.0,
    early_stopping="never",
  )[:, 1:]

  @jax.jit
  def run(variables):
    ones = np.ones(ids.shape, bool)
    source = model.apply(variables, ids, ones, method="encode"), ones, ids
    said = t5.generate(model, variables, source, beams=beams, max_steps=20)
    return said, model.apply(
      variables, source, expected.numpy(), method="force"
    )

  ([tokens], _), logits = run(variables)
  assert tokens[: expected.shape[1]].tolist() == expected[0].tolist()
  with torch.no_grad():
    wanted = theirs(torch.tensor(ids), labels=expected.contiguous()).logits
  assert support.relative_error(logits, wanted) < 1e-5
  np.testing.assert_allclose(logits, wanted, rtol=1e-4, atol=1e-4)


def test_wide_beams_find_the_likeliest_text():
  """In this model the next token depends on the sum of those before it."""
  logits = np.random.default_rng(3).normal(0, 1, (9, 3)).astype(np.float32)
  logits[:2, 0] -= 3  # Token 0 stops a text.
  steps, count = np.asarray(jax.nn.log_softmax(logits)), 27

  def advance(tokens, mask, _, carry):
    slots, used = carry
    slots = jax.lax.dynamic_update_slice(slots, tokens, (0, used))
    return (mask * slots[:, None]).sum(-1), (slots, used + count)

  out = generation.generate(
    lambda sums, last: generation.beams(
      jax.numpy.asarray(logits)[sums], last, lambda x: x, 0
    ),
    advance,
    np.zeros((1, count), np.int32),
    (np.zeros((1, 4 * count), np.int32), count),
    jax.numpy.arange(1, count + 1)[None],
    stop_token=0,
    max_steps=3,
  )

  @functools.cache
  def chance(text):
    own = text[: text.index(0) + 1] if 0 in text else text
    return sum(steps[sum(own[:i]), token] for i, token in enumerate(own))

  best = max(map(chance, itertools.product(range(3), repeat=3)))
  assert chance(tuple(out.tokens[0, 0].tolist())) == pytest.approx(best)
  assert out.extras[0, 0, -1] == pytest.approx(best, 1e-5)
