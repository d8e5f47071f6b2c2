"""Checkpoints under the authors' names, against the plain PyTorch model."""

import numpy as np
from PIL import Image
import pytest
import torch

from benchmarks.speed import torch_segmenter
from tests import support
from vlm_jax import loading
from vlm_jax.data import image
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation.datasets import classes
from vlm_jax.tasks.segmentation.datasets import rendered


def released(folder, head):
  torch.manual_seed(0)
  config = torch_segmenter.clip_config(full_size=False)
  model = torch_segmenter.Segmenter(config, head, 32, 10).eval()
  picture = image.resized(rendered.draw(np.random.default_rng(0))[0], (32, 32))
  (folder / "a.png").write_bytes(image.png(picture))
  settings = {
    "model.backbone": str(folder),
    "model.window": 32,
    "dtype": "float32",
  }
  return model, model.save(folder), settings, picture


@pytest.mark.parametrize("head", ["zegclip", "clip_rc"])
def test_masks_match(tmp_path, head):
  model, path, settings, picture = released(tmp_path, head)
  task = loading.setup(None, str(path), settings).task
  params = task.init()
  [result] = task.predictor(params).predict(tmp_path / "a.png", output=tmp_path)
  assert result["classes"] == list(classes.VOC)

  encoder, texts = model.text_encoder, []
  with torch.no_grad():
    for name in classes.VOC:
      ids = torch.tensor([task.backbone.ids(f"a photo of a {name}")])
      length = ids.shape[1]
      x = encoder.token_embedding(ids) + encoder.positional_embedding[:length]
      for block in encoder.transformer.resblocks:
        x = block(x, torch.ones(length, length, dtype=bool).triu(1))
      texts.append(encoder.ln_final(x[0, -1]) @ encoder.text_projection)
    text = torch.nn.functional.normalize(torch.stack(texts))
    scores = model(torch.tensor(picture)[None], text)[0][0].sigmoid().numpy()
  ours = task.texts(params).classes(names.Vocabulary(classes.VOC), ())
  np.testing.assert_allclose(ours.mean, text, atol=1e-5)
  scores[:15] -= 0.1
  chosen = np.take_along_axis(
    scores, np.array(Image.open(result["mask"]))[None], 0
  )
  np.testing.assert_allclose(chosen[0], scores.max(0), atol=1e-5)


@pytest.mark.parametrize(
  "change, flag, message",
  [
    ({"decode_head.q_proj.bias": None}, "seed=0", "lacks decode_head.q_proj"),
    ({"decode_head.extra": torch.ones(1)}, "seed=0", "decode_head.extra"),
    ({"backbone.proj": torch.ones(32, 8)}, "seed=0", "backbone.proj has shape"),
    ({"backbone.deep_prompt_embeddings": None}, "seed=0", "deep_prompt"),
    ({"backbone.prompt_embeddings": None}, "seed=0", "supported release"),
    ({}, "model.window=64", "positional_embedding"),
    ({}, "model.residual=True", "do not fit the checkpoint"),
  ],
)
def test_a_mismatch_is_an_error(tmp_path, capsys, change, flag, message):
  model, path, settings, _ = released(tmp_path, "zegclip")
  tensors = model.state_dict() | change
  torch.save({k: v for k, v in tensors.items() if v is not None}, path)
  flags = [f"--config.{key}={value}" for key, value in settings.items()]
  flags += [f"--config.{flag}", f"--model={path}", f"--input={tmp_path}/a.png"]
  assert message in support.refusal(capsys, "predict", *flags)
