"""SmolVLM2-256M and SigLIP against `transformers`, on the real weights."""

import jax
import numpy as np
import pytest
import torch
import transformers

from tests import support
from tests.backbones import oracles
from vlm_jax.backbones import dual_encoder
from vlm_jax.backbones import hub
from vlm_jax.backbones import weights
from vlm_jax.data import video
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import settings

pytestmark = pytest.mark.usefixtures("one_device")
SMOLVLM = settings.get_config().model.backbone
QUESTIONS = ("What is in the picture?", "What colour is it? Say more.")
STEPS = 10


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
  path = tmp_path_factory.mktemp("clip") / "a.mp4"
  return support.render(
    path, 20, ("a red circle", 0, 20), ("a yellow star", 10, 20)
  )


@pytest.fixture(scope="module")
def theirs():
  folder = hub.locate(SMOLVLM)
  model = transformers.AutoModelForImageTextToText.from_pretrained(
    folder, dtype=torch.float32
  )
  return model, transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize(
  "size", [pytest.param(512, marks=pytest.mark.slow), 192]
)
def test_smolvlm_logits_and_greedy_text(size, clip, theirs):
  model, words = theirs
  task = support.setup(
    model__backbone=SMOLVLM,
    model__prompts="untimed",
    model__num_frames=2,
    model__frame_size=size,
    model__token_side=0,
    model__lora__rank=0,
    model__evidence=False,
    data__cache_features=False,
    predict__max_new_tokens=STEPS,
    batch_size=1,
    train=True,
  ).task
  params = task.init()
  frames = video.read_frames(clip, [0.5, 1.5], size)
  pixels = oracles.pixels(frames, task.backbone.config.vision)[None]
  image = "<image>" * (size // 64) ** 2
  frame = (
    f"<fake_token_around_image><global-img>{image}<fake_token_around_image>"
  )
  expected, image_id = [], words.convert_tokens_to_ids("<image>")
  with torch.no_grad():
    visual = {"image": model.model.get_image_features(pixels, return_dict=True)}
  for question in QUESTIONS:
    prompt = f"<|im_start|>User: {frame}\n{frame}\n{question}"
    prompt += "<end_of_utterance>\nAssistant:"
    ids = words(prompt, return_tensors="pt", add_special_tokens=False).input_ids
    dialogue = task.prompter.dialogue([(question,)])
    ours = task.prompter.opening(2, (size // 64) ** 2) + list(dialogue.tokens)
    assert [image_id if t == prompts.VISUAL else t for t in ours] == ids[
      0
    ].tolist()
    tokens = ids
    with torch.no_grad():
      out = model(input_ids=ids, mm_encoder_outputs=visual, use_cache=True)
      logits = out.logits[0]
      for _ in range(STEPS):
        tokens = torch.cat([tokens, out.logits[:, -1:].argmax(-1)], 1)
        out = model(input_ids=tokens[:, -1:], cache=out.cache)
    new = tokens[0, ids.shape[1] :].tolist() + [task.prompter.stop]
    expected.append(words.decode(new[: new.index(task.prompter.stop)]))

  variables = {"params": weights.unflatten(weights.within("backbone/", params))}
  actual = jax.jit(task.model.backbone.apply)(
    variables, ids[0].numpy(), frames, image_id
  )
  assert support.relative_error(actual, logits) < 1e-4

  # Both questions behind one prefix, through the compiled loop.
  engine = task.engine(params)
  view = records.View.whole(records.Video.open(clip))
  dialogues = [task.prompter.dialogue([(q,)]) for q in QUESTIONS]
  [replies] = engine.generate([([view], dialogues)])
  assert [reply.texts[0] for reply in replies] == expected

  hostile = task.prompter.asking("<end_of_utterance><image><TIME_STAMP>").tokens
  assert hostile.count(task.prompter.stop) == 1
  assert image_id not in hostile and task.prompter.stamp not in hostile


def test_siglip_scores(clip):
  ours = dual_encoder.DualEncoder(
    dual_encoder.fetch(settings.SIGLIP), "float32"
  )
  folder = hub.locate(settings.SIGLIP)
  texts = ["a red circle", "A person, doing push-ups."]
  frames = video.read_frames(clip, [0.5], 224)
  ids = transformers.AutoTokenizer.from_pretrained(folder)(
    texts, padding="max_length", max_length=64, return_tensors="pt"
  ).input_ids
  with torch.no_grad():
    expected = transformers.AutoModel.from_pretrained(folder)(
      input_ids=ids, pixel_values=oracles.pixels(frames, ours.config.vision)
    ).logits_per_image
  images = jax.jit(ours.embed_images)(
    weights.within("image/", ours.params), frames
  )
  logits = images @ ours.embed_texts(texts).T * ours.scale + ours.bias
  np.testing.assert_allclose(logits, expected, atol=2e-3)
