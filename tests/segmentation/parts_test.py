"""Region attention, windows, losses and metrics against their plain forms."""

import hypothesis
from hypothesis import strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vlm_jax.data import image
from vlm_jax.layers import attention
from vlm_jax.tasks import segmentation
from vlm_jax.tasks.segmentation import augment
from vlm_jax.tasks.segmentation import losses
from vlm_jax.tasks.segmentation import metrics
from vlm_jax.tasks.segmentation import names
from vlm_jax.tasks.segmentation import windows

seeds = st.integers(0, 2**16).map(np.random.default_rng)
sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))


@hypothesis.given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 3))
def test_the_mask_follows_its_table(side, cell, prompts):
  grid = side * cell
  tokens = [("lead", None)] * (1 + prompts)
  tokens += [
    ("patch", i // cell * side + j // cell) for i, j in np.ndindex(grid, grid)
  ]
  tokens += [("region", m) for m in range(side**2)]
  expected = [
    [a[1] == b[1] if "region" in (a[0], b[0]) else True for b in tokens]
    for a in tokens
  ]
  assert segmentation.region_mask(grid, side, prompts).tolist() == expected


def test_a_grid_must_divide_into_regions():
  with pytest.raises(ValueError, match="14 patches"):
    segmentation.region_mask(14, 4, 0)


@pytest.mark.parametrize(
  "grid, side, prompts",
  [(8, 4, 3), pytest.param(6, 2, 0, marks=pytest.mark.slow), (3, 3, 1)],
)
@pytest.mark.parametrize("platform", ["cpu", "tpu"])
def test_region_attention_equals_masked_attention(
  grid, side, prompts, platform, monkeypatch
):
  monkeypatch.setattr(jax, "default_backend", lambda: platform)
  mask = segmentation.region_mask(grid, side, prompts)[None]
  x = 2 * jax.random.normal(jax.random.key(0), (2, mask.shape[1], 12))
  ours = segmentation.RegionAttention(2, grid, side)
  params = jax.jit(ours.init)(jax.random.key(1), x)["params"]

  def fast(params, x):
    return ours.apply({"params": params}, x)

  def plain(params, x):
    layer = attention.Attention(2, 2, 6)
    return layer.apply({"params": params["attention"]}, x, mask)[0]

  def with_gradients(run):
    grads = jax.grad(lambda *args: jnp.sin(run(*args)).mean(), (0, 1))
    return jax.jit(lambda *args: (run(*args), grads(*args)))(params, x)

  jax.tree.map(
    lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5),
    with_gradients(fast),
    with_gradients(plain),
  )


@hypothesis.given(sizes, st.integers(1, 16))
def test_windows_cover_every_pixel(size, stride):
  layout, covered = windows.Layout(size, 16, stride), np.zeros(size, bool)
  for top, left in layout.starts:
    covered[top : top + 16, left : left + 16] = True
    assert top + 16 <= layout.canvas[0] and left + 16 <= layout.canvas[1]
  assert covered.all() and len(set(layout.starts)) == len(layout.starts)


@hypothesis.given(sizes, seeds)
def test_best_class_is_the_argmax_of_resized_scores(size, rng):
  torch = pytest.importorskip("torch")
  scores = rng.normal(size=(4, 4, 5)).repeat(3, 0).repeat(3, 1).astype("f")
  scores += 0.3 * rng.normal(size=scores.shape).astype("f")
  old = tuple(rng.integers(1, 13, 2).tolist())
  own = torch.tensor(scores[: old[0], : old[1]]).permute(2, 0, 1)[None]
  full = torch.nn.functional.interpolate(own, size, mode="bilinear")[0].numpy()
  mask = windows.best_class(
    scores.transpose(2, 0, 1), scores.argmax(-1), old, size
  )
  chosen = np.take_along_axis(full, mask[None], 0)[0]
  np.testing.assert_allclose(chosen, full.max(0), atol=1e-4)


def test_ignored_pixels_teach_nothing():
  rng = np.random.default_rng(0)
  labels = rng.integers(-1, 3, (2, 8, 8))
  labels[:, :3] = losses.IGNORED
  logits = rng.normal(size=(2, 3, 8, 8)).astype("f")
  total = jax.jit(jax.grad(lambda z, y: sum(losses.focal_and_dice(z, y))))
  grad = np.asarray(total(logits, labels))
  assert not grad[:, :, :3].any() and grad[:, :, 3:].all()
  assert not np.any(total(logits, 0 * labels + losses.IGNORED))


def test_self_training_takes_only_confident_unseen_pixels():
  # Class 1 is unseen. The pixels: sure of it; unsure; a seen class; labelled.
  logits = np.array([[[[0, -3], [5, 0]], [[2, -1], [2, 2]]]], "f")
  labels = np.array([[[-2, -2], [-2, 0]]])
  given = losses.self_labelled(
    logits, labels, labels < 0, jnp.array([1]), forced=False
  )
  assert given.tolist() == [[[1, -2], [-2, 0]]]


@hypothesis.given(seeds)
def test_metrics_equal_those_of_one_confusion_matrix(rng):
  true, predicted = (
    rng.integers(-1, 5, (3, 6, 7)),
    rng.integers(0, 6, (3, 6, 7)),
  )
  matrix = np.zeros((7, 7))
  for t, p in zip(true.ravel(), predicted.ravel(), strict=True):
    matrix[t, p] += t >= 0
  # Class 5 is only predicted, and scores 0. Class 6 is neither, and is skipped.
  right = np.diag(matrix)[:6]
  iou = 100 * right / ((matrix.sum(0) + matrix.sum(1))[:6] - right)
  seen, unseen = iou[[0, 1, 2, 5]].mean(), iou[[3, 4]].mean()
  counts = [
    metrics.count(*pair, 7) for pair in zip(predicted, true, strict=True)
  ]
  scores = metrics.summarise(np.array(counts), [3, 4, 6])
  np.testing.assert_allclose(
    [scores[name] for name in ("pacc", "miou_seen", "miou_unseen", "hiou")],
    [
      100 * right.sum() / matrix.sum(),
      seen,
      unseen,
      2 * seen * unseen / (seen + unseen),
    ],
  )


def test_the_standard_error_is_over_images():
  right = [
    metrics.count(np.full(9, i % 2), np.zeros(9, int), 2) for i in range(100)
  ]
  scores = metrics.summarise(np.array(right), [])
  assert scores["pacc_se"] == pytest.approx(5, rel=0.1) and "hiou" not in scores


def test_augmented_labels_stay_on_their_pixels(tmp_path):
  labels = np.zeros((60, 90), np.int16)
  labels[:25, :35] = 1
  path = tmp_path / "a.png"
  path.write_bytes(image.png((255 * labels).astype(np.uint8)))
  for seed in range(20):
    picture, own = augment.crop(
      path, labels, 48, 48, np.random.default_rng(seed)
    )
    assert np.mean((picture.mean(-1) > 60) == own) > 0.95


def test_names():
  listed = ["wall-brick", " Sofa ", "Background", "sky-other-merged", "a,  b"]
  vocabulary = names.Vocabulary.of(listed)
  assert vocabulary.names == [
    "wall-brick",
    "Sofa",
    "Background",
    "sky-other-merged",
    "a",
  ]
  assert [vocabulary.synonyms(i, True) for i in vocabulary.named] == [
    ["brick wall"],
    ["sofa", "couch"],
    ["sky"],
    ["a", "b"],
  ]
  backdrop = vocabulary.backdrop(True)
  assert "grass" in backdrop and not {"sky", "wall"} & set(backdrop)
  for bad in (["cat", "Cat"], ["cat", " "], ["background"], ["\udc80", "a"]):
    with pytest.raises(ValueError):
      names.Vocabulary.of(bad)
