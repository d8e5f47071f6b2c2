"""Both models against outputs of the authors' code."""

import functools

import jax
import numpy as np
import pytest

from tests import support
from vlm_jax import configuration
from vlm_jax import sharding
from vlm_jax.backbones import clip
from vlm_jax.backbones import hub
from vlm_jax.backbones import vit
from vlm_jax.backbones import weights
from vlm_jax.data import image
from vlm_jax.tasks import segmentation
from vlm_jax.tasks.segmentation import architecture
from vlm_jax.tasks.segmentation import engine
from vlm_jax.tasks.segmentation import examples
from vlm_jax.tasks.segmentation import losses
from vlm_jax.tasks.segmentation import model as model_lib
from vlm_jax.tasks.segmentation import objective
from vlm_jax.tasks.segmentation import parameters
from vlm_jax.tasks.segmentation import release
from vlm_jax.tasks.segmentation import settings
from vlm_jax.tasks.segmentation import windows
from vlm_jax.tasks.segmentation.datasets import classes as listed
from vlm_jax.tasks.segmentation.datasets import records

V = support.vectors("segmentation")
HEADS = {"zeg": "zegclip", "rc": "clip_rc"}
UNSEEN = np.setdiff1d(range(6), V["in/seen"])

close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
both = pytest.mark.parametrize("kind", HEADS)


def paper_config(kind, **overrides):
  config = settings.get_config()
  settings.use_paper_recipe(config)
  configuration.override(config, {"model.head": HEADS[kind], **overrides})
  return config


def build(config, backbone):
  model = model_lib.Segmenter(architecture.of(config.model, backbone))
  mesh = sharding.make_mesh(devices=jax.devices()[:1])
  layout = parameters.layout(model, config.model.window, mesh, lambda _: True)
  return model, layout, release.table(backbone, config.model.head == "clip_rc")


@functools.cache
def small(kind):
  source = clip.tiny()[0] | {"projection_dim": 24}
  source["vision_config"] |= dict(
    num_hidden_layers=3, num_attention_heads=4, intermediate_size=128
  )
  sizes = {"model.window": 32, "model.num_prompts": 3, "model.num_heads": 4}
  config = paper_config(kind, **sizes)
  model, layout, table = build(config, clip.architecture(source))
  theirs = {
    name.rpartition("w/")[2]: functools.partial(V.get, name)
    for name in V
    if name.startswith(("w/", f"{kind}/w/"))
    and (kind == "rc" or "region" not in name)
  }
  table = [entry for entry in table if not entry.theirs.startswith("text")]
  return config, model, weights.load(release.converted(theirs), table, layout)


def pixels(normalised):
  channels_last = normalised.transpose(0, 2, 3, 1)
  return channels_last * [58.395, 57.12, 57.375] + [123.675, 116.28, 103.53]


def classes(ids=slice(None)):
  text = V["in/text"][ids]
  return model_lib.Classes(text[:, None], text, np.ones(len(text), bool))


@functools.partial(jax.jit, static_argnums=0)
def forward(model, params, images):
  def run(model):
    features = model.encode(images)
    return features, *model(features, features.whole, classes(), recover=True)

  return model.apply({"params": weights.unflatten(params)}, method=run)


@both
def test_features_and_logits(kind):
  features, logits, pairs = forward(*small(kind)[1:], pixels(V["in/image"]))
  close(features.patches, V[f"{kind}/patches"])
  close(features.whole, V[f"{kind}/global"])
  close(jax.image.resize(logits, (3, 6, 32, 32), "linear"), V[f"{kind}/logits"])
  if kind == "rc":
    close(features.regions, V["rc/regions"])
    close(pairs["queries"][1][:1], V["rc/descriptors"])
    close(pairs["queries"][0][:1], V["rc/recovered_queries"])
    close(pairs["patches"][0][:1], V["rc/recovered_patches"])


@both
@pytest.mark.parametrize(
  "source, name", [("in/image", "scores"), ("in/large_image", "slide")]
)
def test_sliding_windows(kind, source, name):
  picture, expected = pixels(V[source])[0], V[f"{kind}/{name}"][0]
  layout = windows.Layout(picture.shape[:2], 32, 26)
  cuts = np.stack(
    [layout.cut(picture, i, 0) for i in range(len(layout.starts))]
  )
  scores, best = windows.stitch(
    forward(*small(kind)[1:], cuts)[1],
    np.array(layout.starts),
    -0.1 * np.isin(range(6), V["in/seen"]),
    window=32,
    canvas=layout.canvas,
  )
  own = scores[:, : layout.size[0], : layout.size[1]]
  close(jax.image.resize(own, expected.shape, "linear", False), expected)
  mask = windows.best_class(
    scores, np.asarray(best), layout.size, expected.shape[1:]
  )
  close(np.take_along_axis(expected, mask[None], 0)[0], expected.max(0))


@both
@pytest.mark.parametrize("protocol", ["inductive", "transductive", "full"])
def test_targets_losses_and_gradients(kind, protocol, tmp_path):
  _, model, params = small(kind)
  changes = {
    "model.window": 32,
    "data.augment": False,
    "data.protocol": protocol.replace("full", "supervised"),
    "loss.recovery_weight": 2 * (kind == "rc"),
  }
  config, samples = paper_config(kind, **changes), []
  for index, labels in enumerate(V["in/labels"]):
    path = tmp_path / f"{index}.png"
    path.write_bytes(image.png(labels.astype(np.uint8)))
    samples.append(records.Sample(str(index), path, path))
  data = records.Dataset("abcdef", range(6), [255], UNSEEN, samples, [])
  stream = examples.Stream(config, data, engine.Images(config, model, params))
  rows = sorted(stream.examples().dataset[:3], key=lambda row: row["id"])
  inputs = jax.tree.map(lambda *x: np.stack(x), *(r["inputs"] for r in rows))
  inputs["window"] = pixels(V["in/image"])
  unseen = UNSEEN if protocol == "transductive" else UNSEEN[:0]
  loss = objective.Objective(
    config, model, classes(examples.taught(config, data)), unseen
  )

  def total(tokens):
    result = loss(params | {"tower/prompts/tokens": tokens}, inputs, None)
    return result.total, result.terms

  grad, terms = jax.jit(jax.grad(total, has_aux=True))(
    params["tower/prompts/tokens"]
  )
  order = ("focal", "dice", "recovered_queries", "recovered_patches")
  expected = weights.within(f"{kind}/{protocol}/", V)
  close([terms[name] for name in order if name in terms], expected["losses"])
  close(grad[1:], expected["grad_deep_prompts"])
  targets = inputs["labels"]
  if protocol == "transductive":
    logits = forward(model, params, inputs["window"])[1]
    targets = losses.self_labelled(
      logits, targets, inputs["open"], jax.numpy.asarray(unseen), forced=True
    )
  if protocol != "full":
    np.testing.assert_array_equal(np.uint8(targets), expected["targets"])


@pytest.mark.parametrize("chunk", [1, 4, 6])
def test_the_loss_at_any_chunk_size(chunk):
  def weighted(logits, labels):
    focal, dice = losses.focal_and_dice(logits, labels, chunk)
    return 100 * focal + dice, [100 * focal, dice]

  labels = np.where(V["loss/labels"] == 255, losses.NONE, V["loss/labels"])
  run = jax.jit(jax.grad(weighted, has_aux=True))
  grad, values = run(V["loss/logits"], labels)
  close(values, V["loss/losses"])
  close(grad, V["loss/grad"])
  close(
    run(V["loss/logits"], 0 * labels + losses.NONE)[1],
    V["loss/losses_all_ignored"],
  )


def test_the_mask():
  np.testing.assert_array_equal(segmentation.region_mask(8, 4, 3), V["rc/mask"])
  packed = np.packbits(segmentation.region_mask(32, 4, 10), axis=1)
  np.testing.assert_array_equal(packed, V["rc/mask_512_packed"])


def test_positions_and_region_tokens_start_as_theirs(monkeypatch):
  source = clip.tiny()[0]
  source["vision_config"] |= dict(hidden_size=4, patch_size=16, image_size=224)
  model, layout, _ = build(paper_config("rc"), clip.architecture(source))
  params = {path: np.zeros(x.shape, x.dtype) for path, x in layout.items()}
  params["image/tower/positions"] = V["init/pos"]
  params["image/tower/class_token"] = V["init/cls"]
  entering = []
  monkeypatch.setattr(
    vit.ViT, "encode", lambda _, x, **__: entering.append(x) or x
  )
  variables = {"params": weights.unflatten(params)}
  model.apply(variables, np.zeros((1, 512, 512, 3)), method="encode")
  [[tokens]] = entering
  close(tokens[0], V["init/pos_resized"][0] + 2 * V["init/cls"])
  close(tokens[1:1025], V["init/pos_resized"][1:])
  close(tokens[1025:], V["init/regions"])


@both
def test_the_full_size_checkpoint_fits(kind, monkeypatch):
  source = {
    "model_type": "clip",
    "vision_config": {"patch_size": 16, "image_size": 512},
  }
  backbone = clip.architecture(hub.with_defaults(source))
  _, layout, table = build(paper_config(kind), backbone)
  theirs = {}
  for line in V[f"{kind}/checkpoint_keys"]:
    name, shape = line.decode().split()
    theirs[name] = functools.partial(
      np.zeros, [*map(int, shape.split("x"))], "f"
    )
  monkeypatch.setattr(sharding, "put", lambda array, _: array.shape)
  loaded = release.load(release.converted(theirs), table, layout)
  assert loaded == {path: x.shape for path, x in layout.items()}


def test_class_names():
  ours = dict(voc=listed.VOC, coco=listed.COCO_STUFF, context=listed.CONTEXT)
  for name, each in ours.items():
    assert list(each) == V[f"names/{name}"].tolist()
