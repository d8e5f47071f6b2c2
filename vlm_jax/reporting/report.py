"""Writes `report.html`, one page that needs no other file."""

import base64
from collections.abc import Mapping, Sequence
import importlib.resources
import io
from typing import Any
import warnings

import jinja2
from matplotlib import figure

from vlm_jax import buckets
from vlm_jax import files


def png(drawing: figure.Figure) -> bytes:
  buffer = io.BytesIO()
  with warnings.catch_warnings():
    # Captions also stand beside the pictures as text, in any script.
    warnings.filterwarnings("ignore", "Glyph .* missing")
    drawing.savefig(buffer, format="png", dpi=100)
  return buffer.getvalue()


def _curves(history: Sequence[Mapping[str, float]]) -> bytes:
  names = [name for name in history[0] if name.startswith("loss")]
  drawing = figure.Figure((11, 2.4), layout="constrained")
  panels = drawing.subplots(1, len(names), squeeze=False)[0]
  for axes, name in zip(panels, names, strict=True):
    axes.plot([p["step"] for p in history], [p[name] for p in history])
    axes.set(title=name, xlabel="step")
    axes.spines[["top", "right"]].set_visible(False)
  return png(drawing)


def write(
  path: buckets.Path,
  *,
  title: str,
  summary: str,
  scores: Mapping[str, Mapping[str, float]],
  history: Sequence[Mapping[str, float]],
  pictures: Sequence[tuple[str, bytes]],
  settings: Mapping[str, Any],
) -> None:
  """Writes the page.

  Args:
    path: The file to write.
    title: The heading.
    summary: The result in a sentence or two.
    scores: Columns of metrics, by heading.
    history: Training measurements, each with its "step"; may be empty.
    pictures: Captions and PNGs.
    settings: The config, by dotted key.
  """
  environment = jinja2.Environment(autoescape=True, trim_blocks=True)
  environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
  source = importlib.resources.files(__package__) / "report.html"
  page = environment.from_string(source.read_text("utf-8")).render(
    title=title,
    summary=summary,
    scores=scores,
    names=dict.fromkeys(name for column in scores.values() for name in column),
    curves=_curves(history) if history else None,
    pictures=pictures,
    settings=settings,
  )
  files.write(path, page)
