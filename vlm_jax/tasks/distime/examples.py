"""The training stream: rows of one view and several dialogues about it."""

from collections.abc import Iterator, Mapping, Sequence
import dataclasses
import functools
import itertools
from typing import Any

import ml_collections
import numpy as np

from vlm_jax import processes
from vlm_jax.data import frame_features
from vlm_jax.reporting import progress
from vlm_jax.tasks.distime import prompts
from vlm_jax.tasks.distime import records
from vlm_jax.tasks.distime import remix
from vlm_jax.tasks.distime import rows
from vlm_jax.tasks.distime import sampling
from vlm_jax.tasks.distime import search
from vlm_jax.tasks.distime import settings
from vlm_jax.training import protocol

# Rows are as long as this share of them need; longer ones are split.
_ROW_QUANTILE = 0.9


@dataclasses.dataclass(frozen=True)
class _Unit:
  """What one row teaches."""

  source: int
  view: records.View
  items: Sequence[records.Record]
  events: Mapping[str, Sequence[records.Span]]  # All in the view, as fractions.

  def has(self, kind: type) -> bool:
    return any(isinstance(item, kind) for item in self.items)


class Stream:
  """Turns weighted splits into rows of one size."""

  def __init__(
    self,
    config: ml_collections.ConfigDict,
    sources: Sequence[tuple[records.Split, float]],
    prompter: prompts.Prompter,
    packer: rows.Packer,
    features: frame_features.FrameFeatures,
  ) -> None:
    self._config, self._data = config, config.data
    self._prompter, self._packer, self._features = prompter, packer, features
    self._weights = [weight for _, weight in sources]
    self._evidence = settings.uses_evidence(config.model)
    self._absent = self._data.absent_queries * self._evidence
    units = [
      unit
      for source, (split, _) in enumerate(sources)
      for video, items in split.items()
      for unit in self._views(source, video, items)
    ]
    self._sentences = sorted({text for unit in units for text in unit.events})
    self._units, self.size = self._pack(units)
    # A conversation or a question may speak of anything in the whole video.
    self._remixable: list[list[_Unit]] = [[] for _ in sources]
    for unit in filter(self._can_remix, self._units):
      self._remixable[unit.source].append(unit)

  def _can_remix(self, unit: _Unit) -> bool:
    return not (unit.has(records.Conversation) or unit.has(records.Question))

  def _fractions(self, view: records.View, span: records.Span) -> records.Span:
    top = 1.0
    if self._config.loss.official_last_second_clip:
      top = max(1 - 1 / (view.end - view.start), 0)
    start, end = (min(max(x, 0.0), top) for x in view.fractions(span))
    return start, end

  def _inside(
    self, view: records.View, spans: Sequence[records.Span]
  ) -> list[records.Span]:
    """Returns the parts of spans that are in a view, as fractions of it."""
    return [
      self._fractions(view, (start, end))
      for start, end in spans
      if start < view.end and (end > view.start or start == view.start)
    ]

  def _views(
    self, source: int, video: records.Video, items: Sequence[Any]
  ) -> Iterator[_Unit]:
    """Yields the whole video, clips of it, and the views that would scan it."""
    by_view: dict[records.View, list] = {}
    for item in items:
      view = records.View.of(video, getattr(item, "clip", None))
      by_view.setdefault(view, []).append(item)
    tiles = search.scan_views(self._config, video) if self._evidence else []
    timed = [r for r in items if isinstance(r, records.Moment | records.Events)]
    for tile in tiles if len(tiles) > 1 else ():
      if seen := [r for r in timed if self._inside(tile, r.spans)]:
        by_view.setdefault(tile, []).extend(seen)
    moments = records.as_moments(timed)
    for view, group in by_view.items():
      events: dict[str, list[records.Span]] = {}
      for moment in moments:
        if inside := self._inside(view, moment.spans):
          events.setdefault(moment.query, []).extend(inside)
      yield _Unit(source, view, group, events)

  def _dialogues(
    self, unit: _Unit, item: Any, pick: int = 0
  ) -> list[prompts.Dialogue]:
    """Returns what a record teaches; `pick` chooses among its spans."""
    prompter, view = self._prompter, unit.view
    if isinstance(item, records.Conversation):
      # Its times count from the start of its clip.
      own = records.View(view.video, 0, view.end - view.start)
      turns = records.retimed(item.turns, lambda s: self._fractions(own, s))
      return [prompter.dialogue(turns)]
    if isinstance(item, records.Events):
      pairs = zip(item.spans, item.sentences, strict=True)
      events = [
        (s, text) for at, text in pairs for s in self._inside(view, [at])
      ]
      return [prompter.captions(events)]
    spans = self._inside(view, item.spans)
    span = spans[pick % len(spans)] if spans else None
    if isinstance(item, records.Moment):
      if span is None:
        return [prompter.absent(item.query)]
      return [prompter.moment(item.query, span, unit.events[item.query])]
    asked = prompter.question(item.question, item.options)
    dialogues = [prompter.dialogue([asked, (f"({item.answer})",)])]
    if span is not None:
      dialogues.append(
        prompter.moment(item.question, span, spans, question=True)
      )
    return dialogues

  def _split(self, unit: _Unit, limit: float) -> Iterator[tuple[_Unit, Any]]:
    """Cuts a unit into rows of at most `limit` tokens, or of one record."""
    measure = functools.partial(self._packer.measure, train=True)
    items: list[records.Record] = []
    dialogues: list[prompts.Dialogue] = []
    for item in unit.items:
      own = self._dialogues(unit, item)
      self._packer.check_length(own[0], f"{item.place}: this")
      full = len(items) == self._data.queries_per_row
      if items and (full or measure(dialogues + own).tokens > limit):
        yield dataclasses.replace(unit, items=items), measure(dialogues)
        items, dialogues = [], []
      items.append(item)
      dialogues += own
    yield dataclasses.replace(unit, items=items), measure(dialogues)

  def _pack(self, units: Sequence[_Unit]) -> tuple[list[_Unit], rows.Size]:
    bar = progress.bar(units, "Tokenising", unit="video")
    parts = [
      part for unit in bar for part in self._split(unit, rows.MAX_TOKENS)
    ]
    limit = np.quantile([size.tokens for _, size in parts], _ROW_QUANTILE)
    parts = [
      part
      for unit, size in parts
      for part in (
        self._split(unit, limit) if size.tokens > limit else [(unit, size)]
      )
    ]
    tokens, labels, spans = np.max([size for _, size in parts], axis=0).tolist()
    if self._absent and self._sentences:
      some = self._sentences[:: len(self._sentences) // 64 + 1]
      typical = np.median([len(self._prompter.absent(s).tokens) for s in some])
      tokens += self._absent * int(typical)
    size = rows.Size(-(-tokens // 8) * 8, max(labels, 1), spans + self._absent)
    return [unit for unit, _ in parts], size

  def _clip(self, unit: _Unit, rng: np.random.Generator) -> remix.Clip:
    view, jitter = unit.view, rng if self._data.jitter else None
    times = sampling.frame_times(view, self._config.model.num_frames, jitter)
    [visual] = self._features(view.video.path, [times])
    fractions = (times - view.start) / (view.end - view.start)
    return remix.Clip(visual, fractions, unit.events)

  def _fits(self, dialogues: Sequence[prompts.Dialogue]) -> bool:
    needed = self._packer.measure(dialogues, train=True)
    return all(np.less_equal(needed, self.size))

  def _remixed(
    self, unit: _Unit, clip: remix.Clip, rng: np.random.Generator
  ) -> tuple[remix.Clip, list[prompts.Dialogue]]:
    """Mixes a clip with others, and asks about the result while it fits."""
    pool = self._remixable[unit.source]
    others = rng.integers(min(remix.MAX_PIECES, len(clip.times)))
    clips = [
      clip,
      *(self._clip(pool[i], rng) for i in rng.choice(len(pool), others)),
    ]
    clip = remix.remix([clips[i] for i in rng.permutation(len(clips))], rng)
    present = [(text, spans) for text, spans in clip.events.items() if spans]
    wanted = []
    if unit.has(records.Events):
      events = [(span, text) for text, spans in present for span in spans]
      wanted.append(self._prompter.captions(events))
    if unit.has(records.Moment):
      for index in rng.permutation(len(present))[: len(unit.items)].tolist():
        text, spans = present[index]
        span = spans[int(rng.integers(len(spans)))]
        wanted.append(self._prompter.moment(text, span, spans))
    dialogues: list[prompts.Dialogue] = []
    for dialogue in wanted:
      dialogues += [dialogue] * self._fits([*dialogues, dialogue])
    return clip, dialogues

  def _row(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
    unit = self._units[index]
    clip = self._clip(unit, rng)
    dialogues: list[prompts.Dialogue] = []
    if self._can_remix(unit) and rng.random() < self._data.remix:
      mixed, dialogues = self._remixed(unit, clip, rng)
      clip = mixed if dialogues else clip
    if not dialogues:
      for item in unit.items:
        dialogues += self._dialogues(unit, item, int(rng.integers(2**16)))
    if self._can_remix(unit) and self._sentences:
      draws = rng.choice(len(self._sentences), 8 * self._absent)
      texts = dict.fromkeys(self._sentences[i] for i in draws)
      missing = (text for text in texts if not clip.events.get(text))
      for text in itertools.islice(missing, self._absent):
        dialogue = self._prompter.absent(text)
        dialogues += [dialogue] * self._fits([*dialogues, dialogue])
    row = self._packer.example(dialogues, clip.visual, clip.times, self.size)
    return {"id": index, "inputs": row}

  def _encode_all(self) -> None:
    """Fills the cache, which also finds a damaged video before training."""
    views = list(dict.fromkeys(unit.view for unit in self._units))
    own = processes.share(views) if self._data.cache_features else ()
    for view in progress.bar(own, "Encoding frames", unit="video"):
      times = sampling.frame_times(view, self._config.model.num_frames)
      next(self._features(view.video.path, [times]))

  def examples(self) -> protocol.Examples:
    """Returns the endless stream; a source's weight is its passes per epoch."""
    import grain  # Slow to import, and prediction does not need it.

    seed, streams, shares = self._config.seed, [], []
    for source, weight in enumerate(self._weights):
      own = [i for i, unit in enumerate(self._units) if unit.source == source]
      streams.append(grain.MapDataset.source(own).shuffle(seed).repeat())
      shares.append(weight * len(own))
    mixed = grain.MapDataset.mix(streams, shares) if shares[1:] else streams[0]
    return protocol.Examples(
      mixed.random_map(self._row, seed=seed),
      max(round(sum(shares)), 1),
      lambda index: self._units[index].items[0].place,
      self._encode_all,
    )
