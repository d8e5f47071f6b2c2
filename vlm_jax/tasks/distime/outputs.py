"""The files that `predict --output` writes: a timeline and WebVTT."""

from collections.abc import Sequence
import html
import pathlib

from vlm_jax import files
from vlm_jax.tasks.distime import answering
from vlm_jax.tasks.distime import pictures

# Spans after the best get a cue only if they are likelier than not.
_CUE_CONFIDENCE = 0.5


def _clock(seconds: float) -> str:
  minutes, millis = divmod(round(seconds * 1000), 60_000)
  return f"{minutes // 60:02d}:{minutes % 60:02d}:{millis / 1000:06.3f}"


def webvtt(cues: Sequence[tuple[float, float, str]]) -> str:
  blocks = ["WEBVTT"]
  for start, end, words in sorted(cues):
    # A cue must last, and its text must stay one line without markup.
    times = f"{_clock(start)} --> {_clock(max(end, start + 0.001))}"
    blocks.append(f"{times}\n{html.escape(' '.join(words.split()), False)}")
  return "\n\n".join(blocks) + "\n"


def write(
  folder: pathlib.Path, answers: Sequence[tuple[str | None, answering.Answer]]
) -> dict[str, str]:
  """Writes the files for one video's queries and answers; returns the paths."""
  video, cues, tracks = answers[0][1].video, [], []
  for query, answer in answers:
    tracks += pictures.tracks(query or "", answer)
    for index, (start, end, confidence) in enumerate(answer.rounded()):
      if query is None:
        cues.append((start, end, answer.sentences[index]))
      elif index == 0 or confidence >= _CUE_CONFIDENCE or not answer.found:
        cues.append((start, end, f"{query} ({confidence:.0%})"))
  stem = files.stem_for(video.path, [query for query, _ in answers])
  timeline, subtitles = folder / f"{stem}.png", folder / f"{stem}.vtt"
  files.write(timeline, pictures.timeline(video, tracks))
  files.write(subtitles, webvtt(cues))
  return {"timeline": str(timeline), "subtitles": str(subtitles)}
