"""The demo and the report in headless Chromium, with markup in users' text."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests import support
from vlm_jax.data import image
from vlm_jax.reporting import report

pytestmark = pytest.mark.slow
STORED = support.ROOT / "tests/stored"
MARKUP = "<img src=x id=injected onerror=alert(1)>"


@pytest.fixture
def page():
  """Gives a page that can reach only loopback, and must try nothing else."""
  api = pytest.importorskip("playwright.sync_api")
  if not (chromium := shutil.which("chromium")):
    pytest.skip("Needs chromium on the PATH.")
  outside = []

  def refuse(route):
    outside.append(route.request.url)
    route.abort()

  with api.sync_playwright() as playwright:
    browser = playwright.chromium.launch(
      executable_path=chromium,
      args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
    )
    page = browser.new_page()
    page.set_default_timeout(180_000)  # A first answer compiles its programs.
    page.route(
      lambda url: url.startswith("http") and "//127.0.0.1:" not in url, refuse
    )
    yield page
    assert not page.locator("#injected").count()
    browser.close()
  assert not outside


@contextlib.contextmanager
def _demo(page, model, folder):
  pytest.importorskip("gradio")
  with socket.create_server(("127.0.0.1", 0)) as spare:
    port = spare.getsockname()[1]
  argv = [sys.executable, "-m", "vlm_jax.main", "demo", f"--port={port}"]
  (temporary := folder / "temporary").mkdir()
  with subprocess.Popen(
    [*argv, f"--model={STORED / model}"],
    stdout=subprocess.PIPE,
    env=os.environ | {"TMPDIR": str(temporary)},
  ) as server:
    try:
      url = json.loads(server.stdout.readline())["url"]
      assert url == f"http://127.0.0.1:{port}/"
      page.goto(url)
      yield
    finally:
      server.terminate()
  assert server.returncode == 0
  assert not [path for path in temporary.rglob("*") if path.is_file()]


def _ask(page, source, folder, queries):
  upload = shutil.copy(source, folder / f"{MARKUP}{source.suffix}")
  page.locator("#input input[type=file]").set_input_files(upload)
  page.locator("#input video, #input img").first.wait_for()
  if queries:
    page.get_by_label("one on each line").fill(queries)
  page.get_by_role("button", name="Run").click()


def test_clicking_a_span_plays_it(page, tmp_path):
  folder = STORED / "distime_v1"
  expected = json.loads((folder / "expected.json").read_text())
  start, end, _ = expected["spans"][0]
  with _demo(page, "distime_v1/model", tmp_path):
    page.get_by_role("button", name="Run").click()
    page.get_by_text("Choose the video first.").wait_for()
    _ask(page, folder / "clip.mp4", tmp_path, f"{expected['query']}\n{MARKUP}")
    page.get_by_role("button", name="▶").first.click()
    video = "document.querySelector('#input video')"
    page.wait_for_function(f"{video}.played.length && {video}.paused")
    played = page.evaluate(f"[{video}.played.start(0), {video}.currentTime]")
    assert played == pytest.approx([start, end], abs=0.5)
    assert page.get_by_label("Query").last.input_value() == MARKUP
    page.screenshot(path=tmp_path / "page.png", full_page=True)


@pytest.mark.parametrize(
  "model, source, queries, shown",
  [
    (
      "segmentation_v1/zegclip",
      "segmentation_v1/image.png",
      MARKUP,
      '"classes"',
    ),
    ("kat_v1/model", "segmentation_v1/image.png", MARKUP, "knowledge"),
    ("droppath_v1/model", "distime_v1/clip.mp4", "", "labels"),
    (
      "segmentation_v1/zegclip",
      "segmentation_v1/image.png",
      f"{MARKUP}\n{MARKUP}",
      MARKUP,  # In the message about a class that is named twice.
    ),
  ],
)
def test_every_task_answers(page, tmp_path, model, source, queries, shown):
  with _demo(page, model, tmp_path):
    _ask(page, STORED / source, tmp_path, queries)
    page.get_by_text(shown).first.wait_for()
    page.screenshot(path=tmp_path / "page.png", full_page=True)


def test_a_report_shows_markup_as_text(page, tmp_path):
  picture = image.png(image.read(STORED / "segmentation_v1/image.png"))
  report.write(
    tmp_path / "report.html",
    title=MARKUP,
    summary=MARKUP,
    scores={"Score": {"miou": 50.0}},
    history=[{"step": 1, "loss": 2.0}, {"step": 2, "loss": 1.0}],
    pictures=[(f'">{MARKUP}', picture)],
    settings={"data.root": MARKUP},
  )
  page.goto((tmp_path / "report.html").as_uri())
  assert page.locator("figcaption").inner_text() == f'">{MARKUP}'
  widths = page.evaluate("[...document.images].map(x => x.naturalWidth)")
  assert len(widths) == 2 and all(widths)
