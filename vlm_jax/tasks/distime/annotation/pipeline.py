"""Labels many videos into one file, and resumes after an interruption."""

from collections.abc import Callable, Iterator, Sequence
import hashlib
import json
import pathlib
from typing import Any

from vlm_jax import errors
from vlm_jax import files
from vlm_jax import processes
from vlm_jax.data import folders
from vlm_jax.data import pipeline
from vlm_jax.data import text
from vlm_jax.data import video as video_lib
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime.datasets import moments

Jobs = dict[pathlib.Path, list[str] | None]  # Each video's sentences, if given.


def find_jobs(
  inputs: Sequence[pathlib.Path], sentences: pathlib.Path | None = None
) -> Jobs:
  """Lists the videos in the inputs, or those of them that have sentences."""
  paths = []
  for path in inputs:
    found = (
      folders.list_files(path, video_lib.SUFFIXES) if path.is_dir() else [path]
    )
    if not found:
      raise errors.UserError(f"There are no video files under {path}.")
    paths += found
  if sentences is None:
    return dict.fromkeys(paths)
  if len(inputs) > 1 or not inputs[0].is_dir():
    raise errors.UserError("With --sentences, --input must be one folder.")
  index = folders.Index.of(inputs[0], video_lib.SUFFIXES)
  jobs: dict[pathlib.Path, Any] = {}
  for place, row in text.json_records(sentences):
    with text.at(place):
      row = moments.lower_keys(row)
      if not (query := records.sentence(row["query"])):
        raise ValueError("the query is empty")
      jobs.setdefault(index.find(place, moments.video_name(row)), []).append(
        query
      )
  return jobs


def _hash(content: bytes) -> str:
  return hashlib.sha256(content).hexdigest()


def run(
  jobs: Jobs,
  output: pathlib.Path,
  label: Callable[[records.Video, list[str] | None], list[dict[str, Any]]],
  settings: Any,
) -> Iterator[dict[str, Any]]:
  """Writes training rows to `output`, yielding a count for each video.

  Args:
    jobs: The videos.
    output: A JSON Lines file. Finished videos are kept in a folder beside it.
    label: A `Labeller`.
    settings: What the labels depend on, with a complete `repr`. A video is
      labelled again if they or it have changed.
  """
  output = output.absolute()
  if output.suffix.lower() != ".jsonl":
    raise errors.UserError(f"--output is {output}; name a .jsonl file.")
  parts = output.with_name(f"{output.name}.parts")

  def receipt(content: bytes) -> pathlib.Path:
    return parts / f"{_hash(content)}.written"

  def check_output() -> None:
    if output.exists() and not receipt(output.read_bytes()).exists():
      raise errors.UserError(
        f"{output} exists, and is not as `annotate` left it. "
        "Choose another --output."
      )

  def rows_of(video: records.Video) -> list[dict[str, Any]]:
    path, status = video.path.absolute(), video.path.stat()
    key = path, status.st_size, status.st_mtime_ns, jobs[video.path], settings
    part = parts / f"{_hash(ascii(key).encode())}.json"
    if not part.exists():
      files.write_json(part, label(video, jobs[video.path]))
    return text.read_json(part)

  def write(content: bytes) -> None:
    check_output()
    receipt(content).touch()
    files.write(output, content)

  processes.on_lead(check_output)
  videos = pipeline.read_all(records.Video.open, list(jobs), "Checking videos")
  parts.mkdir(parents=True, exist_ok=True)
  busy = f"Another process is writing {output}."
  with processes.lead_enters(lambda: files.lock(parts, busy)):
    lines: list[str] = []
    results = processes.spread(lambda own: map(rows_of, own), videos)
    bar = progress.bar(results, "Labelling", total=len(videos), unit="video")
    for video, rows in zip(videos, bar, strict=True):
      path = video.path.absolute()
      if path.is_relative_to(output.parent):
        path = path.relative_to(output.parent)
      lines += (json.dumps({"video": str(path), **row}) + "\n" for row in rows)
      yield {"input": str(video.path), "events": len(rows)}
    processes.on_lead(write, "".join(lines).encode())
  progress.say(f"Wrote {len(lines)} model-labelled events to {output}.")
