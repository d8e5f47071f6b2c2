"""Training, scoring and prediction, as users run them."""

import json

import jax
import numpy as np
from PIL import Image
import pytest

from tests import support
import vlm_jax
from vlm_jax import configuration
from vlm_jax import loading
from vlm_jax import main
from vlm_jax.backbones import image_text
from vlm_jax.backbones import weights
from vlm_jax.data import image
from vlm_jax.data import pipeline
from vlm_jax.tasks.segmentation import datasets
from vlm_jax.tasks.segmentation import model as model_lib
from vlm_jax.tasks.segmentation import prior
from vlm_jax.tasks.segmentation import tower
from vlm_jax.tasks.segmentation.datasets import rendered
from vlm_jax.training import step as step_lib

pytestmark = pytest.mark.usefixtures("one_device")
ZEGCLIP, CLIP_RC = (
  f"{support.ROOT}/configs/{n}.py" for n in ("zegclip", "clip_rc")
)


def write_dataset(root, change=lambda mask: mask):
  """Writes built-in pictures as a user's; `change` edits training masks."""
  root.mkdir()
  (root / "classes.txt").write_text("\n".join(f"<b>$c{i}$" for i in range(8)))
  rng = np.random.default_rng(0)
  for split, count in (("train", 4), ("val", 2)):
    for index in range(count):
      picture, mask = (x[:180] for x in rendered.draw(rng))
      mask = change(mask) if split == "train" else mask
      for kind, values in (("images", picture), ("masks", mask)):
        (root / kind / split).mkdir(parents=True, exist_ok=True)
        (root / kind / split / f"{index}.png").write_bytes(image.png(values))
  return {"data.name": "masks", "data.root": str(root), "data.unseen": "4,6"}


def started(config, **overrides):
  task = loading.setup(
    f"{config}:tiny", None, {"dtype": "float32", **overrides}
  ).task
  task.read(train=True)
  return task, task.init()


def first_batch(task, params, size=8):
  return pipeline.stack(task.examples(params).dataset[:size])["inputs"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, one_device):
  folder = tmp_path_factory.mktemp("run") / "work"
  assert main.main([f"--config={CLIP_RC}:tiny", f"--workdir={folder}"]) == 0
  return folder


def test_it_learns_and_its_export_scores_the_same(run, tmp_path, capsys):
  scores = json.loads((run / "metrics.json").read_text())
  assert scores["pacc"] > scores["constant_pacc"] + 25
  flags = f"--config={CLIP_RC}:tiny", f"--model={run}", f"--workdir={tmp_path}"
  assert support.run(capsys, "eval", *flags)[1] == [scores]
  assert (run / "report.html").read_text().count("<img") == 10


def test_score_agrees_with_eval_and_names_stay_text(run, tmp_path, capsys):
  data = write_dataset(tmp_path / "data") | {"data.unseen": ""}
  flags = [f"--config.{key}={value}" for key, value in data.items()]
  flags += [
    f"--config={CLIP_RC}:tiny",
    f"--model={run}",
    f"--workdir={tmp_path}/w",
  ]
  _, scores, _ = support.run(capsys, "eval", *flags)
  assert "<b>$c" not in (tmp_path / "w/report.html").read_text()
  flags = "score", "--benchmark=masks", f"--references={tmp_path}/data"
  submitted = f"--predictions={tmp_path}/w/predictions.zip"
  assert support.run(capsys, *flags, submitted)[1] == scores
  truth = f"--predictions={tmp_path}/data/masks/val"
  assert support.run(capsys, *flags, truth)[1][0]["miou"] == 100
  assert "no 0.png" in support.refusal(
    capsys, *flags, f"--predictions={tmp_path}"
  )


def test_masks_are_upright_and_at_the_input_size(run, tmp_path):
  picture = image.resized(
    rendered.draw(np.random.default_rng(1))[0], (150, 203)
  )
  exif = Image.Exif()
  exif[0x0112] = 6
  Image.fromarray(picture).save(tmp_path / "a.png")
  Image.fromarray(np.rot90(picture)).save(tmp_path / "b.png", exif=exif)
  Image.new("L", (900, 1)).save(tmp_path / "c.png")
  paths = [tmp_path / f"{name}.png" for name in "abc"]
  results = vlm_jax.load(run).predict(paths, output=tmp_path / "out")
  a, b, c = (np.array(Image.open(result["mask"])) for result in results)
  assert (a.shape, c.shape) == ((150, 203), (1, 900)) and len(np.unique(a)) > 2
  np.testing.assert_array_equal(a, b)
  assert results[0]["classes"][0] == "red circle"


def test_the_background_takes_what_no_class_does(run, tmp_path):
  picture, truth = rendered.draw(np.random.default_rng(3))
  (tmp_path / "a.png").write_bytes(image.png(picture))
  classes = [
    "background",
    *json.loads((run / "model/classes.json").read_text())["classes"],
  ]
  mask = vlm_jax.load(run).segment(tmp_path / "a.png", classes)
  assert np.mean(mask[truth == 255] == 0) > 0.8
  assert np.mean(mask[np.isin(truth, [0, 1, 2, 3, 5, 7])] == 0) < 0.5


@pytest.mark.parametrize("protocol", ["inductive", "transductive"])
@pytest.mark.parametrize("leaks", [False, True])
def test_unseen_labels_change_nothing_but_under_the_official_leaks(
  tmp_path, protocol, leaks
):
  def redrawn(mask):
    # The unseen objects become unlabelled, and a stretch of backdrop unseen.
    changed = np.where(np.isin(mask, [4, 6]), 255, mask).astype(np.uint8)
    changed[:, :100][mask[:, :100] == 255] = 6
    return changed

  options = {
    "model.residual": True,
    "data.augment": True,
    "data.protocol": protocol,
    "data.official_label_leaks": leaks,
  }
  batches = []
  for name, change in (("a", lambda mask: mask), ("b", redrawn)):
    task, params = started(
      ZEGCLIP, **write_dataset(tmp_path / name, change), **options
    )
    batches.append(first_batch(task, params, 32))
  # The loss is a pure function of the batch.
  assert jax.tree.all(jax.tree.map(np.array_equal, *batches)) != leaks


@pytest.mark.slow
@pytest.mark.parametrize(
  "config", [ZEGCLIP, CLIP_RC], ids=["zegclip", "clip_rc"]
)
def test_a_residual_starts_at_zero_and_spares_unseen_classes(config):
  task, params = started(
    config, **{"model.residual": True, "model.num_prompts": 0}
  )
  rng = np.random.default_rng(0)
  rows = image_text.unit(rng.normal(size=(2, 69 - 4 * (config == ZEGCLIP), 32)))
  features = tower.Features.unpack(rows, task.model.config.tower)
  texts = image_text.unit(rng.normal(size=(5, 2, 32)))
  classes = model_lib.Classes(texts, texts[:, 0], np.arange(5) < 3)

  @jax.jit
  def logits(params):
    variables = {"params": weights.unflatten(params)}
    own, _ = task.model.apply(variables, features, features.whole, classes)
    return own.reshape(2, 5, -1)

  probes = prior.probes(
    features.patches - params["centring/mean"], features.whole
  )
  start = prior.logits(probes, texts)
  np.testing.assert_allclose(logits(params), start, atol=1e-4)
  last = {"head/query/weight": params["head/query/weight"]}
  trained = logits(params | support.jittered(last, 5))
  assert np.mean(trained.argmax(1) != start.argmax(1)) > 0.05
  np.testing.assert_allclose(trained[:, 3:], start[:, 3:], atol=1e-4)
  np.testing.assert_allclose(
    trained[:, :3].max(1), start[:, :3].max(1), atol=1e-4
  )


@pytest.mark.slow
def test_training_moves_the_background_only_if_the_data_had_one(tmp_path):
  data = write_dataset(tmp_path / "data")
  options = {"model.residual": True, "model.num_prompts": 0, **data}
  moved = []
  for last in ("h", "Background"):
    (tmp_path / "data/classes.txt").write_text("\n".join([*"abcdefg", last]))
    task, params = started(ZEGCLIP, **options)
    weight = {"head/query/weight": params["head/query/weight"]}
    before, after = (
      task.predictor(params | change).segment(task.data.val[0].image, "a")
      for change in ({}, support.jittered(weight, 50))
    )
    moved.append(np.any(before != after))
  assert moved == [False, True]


@pytest.mark.slow
def test_cached_features_give_the_loss_of_pixels():
  values = []
  for limit in (0, 100):
    options = {
      "model.residual": True,
      "model.num_prompts": 0,
      "data.cache_images": limit,
    }
    task, params = started(CLIP_RC, **options)
    batch = first_batch(task, params)
    assert (batch["window"].dtype == np.uint8) == (limit == 0)
    values.append(jax.jit(task.loss)(params, batch, jax.random.key(0)).terms)
  jax.tree.map(
    lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4), *values
  )


@pytest.mark.slow
def test_the_papers_switches_reach_every_trained_weight():
  options = {
    "model.recovery_depth": 3,
    "model.dropout": 0.1,
    "model.official_head_init": True,
  }
  task, params = started(CLIP_RC, **options)
  layers = [params[f"head/decoder/queries_{i}/mlp/up/weight"] for i in range(3)]
  np.testing.assert_array_equal(layers[0], layers[2])
  assert np.std(
    params["head/recovery/patches_2/mlp/up/weight"]
  ) == pytest.approx(0.02, rel=0.1)
  batch, key = first_batch(task, params, 2), jax.random.key(0)
  before = jax.jit(task.loss)(params, batch, key).terms
  task.config.loss.unprompted_target = True
  trained = {k: v for k, v in params.items() if task.trains(k)}
  grads, after = jax.jit(lambda *x: step_lib.gradients(task.loss, *x))(
    trained, params, jax.tree.map(lambda x: x[None], batch), key
  )
  assert after.terms["recovered_patches"] != before["recovered_patches"]
  # Softmax cannot see a key's bias.
  assert all(np.any(g) for path, g in grads.items() if "key/bias" not in path)


def test_the_paper_variants():
  half = configuration.read(f"{CLIP_RC}:coco_stuff_first_half")
  assert (half.num_steps, half.loss.recovery_weight) == (40_000, 50)
  rate = step_lib.make_schedule(half.optimizer, half.num_steps)
  for step, ramp in ((750, 0.5), (40_000, 1)):
    expected = ((2e-4 - 1e-6) * (1 - step / 80_000) ** 0.9 + 1e-6) * ramp
    assert rate(step) == pytest.approx(expected, rel=1e-4)
  rest = configuration.read(f"{ZEGCLIP}:voc_transductive")
  assert (rest.num_steps, rest.predict.seen_bias) == (10_000, 0)


@pytest.mark.parametrize(
  "flags, message",
  [
    (["--config.model.window=36"], "40 would do"),
    (["--config.data.unseen=cat"], "'cat'"),
    (["--config.data.name=voc"], "data.root"),
    (["--config.data.root=/"], "data.name"),
    (["--config.data.protocol=transductive"], "_first_half"),
    (["predict", f"--input={ZEGCLIP}", "--query=a"], "is not an image"),
    (["predict", f"--input={ZEGCLIP}"], "--query"),
  ],
)
def test_mistakes_are_named(capsys, tmp_path, monkeypatch, flags, message):
  monkeypatch.chdir(tmp_path)
  assert message in support.refusal(capsys, *flags, f"--config={CLIP_RC}:tiny")


@pytest.mark.slow
@pytest.mark.parametrize("regions", ["tokens", "pooled"])
def test_siglip_finds_real_objects_with_no_training(regions):
  config = configuration.read(CLIP_RC)
  config.data.update(name="voc", root=str(support.real_data("voc2012")))
  data = datasets.load(config.data, train=True)
  first, second = (data.train[i] for i in (0, 1))  # An aeroplane and a monitor.
  task = loading.setup(
    config, None, {"model.regions": regions, "predict.scale": 1}
  ).task
  predictor = task.predictor(task.init())
  for sample, index, true in ((first, 0, 0), (second, 1, 19)):
    mask = predictor.segment(sample.image, ["aeroplane", "tvmonitor", "cat"])
    assert np.mean(mask[data.labels(sample) == true] == index) > 0.9
