"""The wording of each task, and its tokens.

Spans here are fractions of the duration. Users' text never becomes a special
token.
"""

from collections.abc import Iterable, Sequence
import dataclasses
import re

from vlm_jax.backbones import tokenizer as tokenizer_lib
from vlm_jax.backbones import video_llm
from vlm_jax.tasks.distime import records

# Placeholders among token ids.
VISUAL = -1
VIDEO_END = -2


@dataclasses.dataclass(frozen=True)
class Wording:
  """The fixed text of the tasks; `{}` stands for the user's."""

  ground: str
  ground_question: str
  found: tuple[str, str]  # The answer's text before and after its span.
  caption: str
  time_first: bool  # Whether an event's span comes before its sentence.
  question: str
  marked_frames: bool  # Whether each frame has the backbone's image markers.
  timed_frames: bool = True


_WHEN = (
  " textual query: '{}'. When does the described content occur in the video? "
  "Please return the timestamp in seconds."
)
_PAPER = Wording(
  ground="Give you a" + _WHEN,
  ground_question="Give you the" + _WHEN,
  found=("The event is depicted at ", "."),
  caption="Localize a series of activity events in the video, output the start "
  "and end timestamp for each event, and describe each event with sentences.",
  time_first=True,
  question="Carefully watch the video and pay attention to the cause and "
  "sequence of events, the detail and movement of objects, and the action and "
  "pose of persons. Based on your observations, select the best option that "
  "accurately addresses the question.\n\nQuestion1: {}\nOnly give the best "
  "option.",
  marked_frames=True,
)
WORDINGS = {
  # Few tokens. A sentence precedes its span, so the evidence readout knows
  # what to look for.
  "short": Wording(
    ground="When: {}",
    ground_question="When: {}",
    found=("", ""),
    caption="List the events.",
    time_first=False,
    question="{}",
    marked_frames=False,
  ),
  "paper": _PAPER,
  # Frames as a base model knows them, for captioning with no training.
  "untimed": dataclasses.replace(_PAPER, timed_frames=False),
}


@dataclasses.dataclass(frozen=True)
class Dialogue:
  """The tokens that follow the video, and what is learned from them."""

  tokens: tuple[int, ...]
  labelled: tuple[bool, ...]  # Whether the assistant wrote each token.
  stamps: tuple[records.Span, ...]  # One for each time token.
  # For a query, every span that it fits; none if the event is absent.
  occurrences: tuple[records.Span, ...] | None = None


class Prompter:
  """Writes prompts and reads answers for one backbone and wording."""

  def __init__(
    self,
    backbone: video_llm.Config,
    tokenizer: tokenizer_lib.Tokenizer,
    wording: Wording,
  ) -> None:
    self.wording = wording
    self._backbone, self._chat = backbone, backbone.chat
    self._tokenizer = tokenizer
    self.stamp = backbone.decoder.vocab_size
    self.stop = int(tokenizer.markup(self._chat.stop)[0])

  def _encode(self, pieces: Iterable[str | int | records.Span]) -> list[int]:
    return self._tokenizer.join(
      p if isinstance(p, str | int) else self.stamp for p in pieces
    )

  def opening(self, num_frames: int, tokens_per_frame: int) -> list[int]:
    """Returns the tokens up to the end of the video."""
    chat, markup = self._chat, self._tokenizer.markup
    visual: list[str | int] = [VISUAL] * tokens_per_frame
    frame, between = [self.stamp + 1, *visual], []
    if self.wording.marked_frames:
      marked = markup(chat.image_open) + visual + markup(chat.image_close)
      time: list[str | int] = [self.stamp + 1, ": "]
      frame, between = time * self.wording.timed_frames + marked, ["\n"]
    frames = frame + (between + frame) * (num_frames - 1)
    end = [VIDEO_END] * self._backbone.connector.end_token
    return self._encode(markup(chat.opening + chat.user) + frames + end)

  def dialogue(
    self,
    turns: Sequence[records.Turn],
    *,
    open_ended: bool = False,
    newline: bool = True,
  ) -> Dialogue:
    """Encodes turns, the user's first.

    Args:
      turns: After an odd number, the assistant is about to speak.
      open_ended: Whether the assistant's last turn is only a beginning.
      newline: Whether a newline parts the video from the first turn.
    """
    chat, markup = self._chat, self._tokenizer.markup
    tokens: list[int] = []
    labelled: list[bool] = []
    for index, turn in enumerate(turns):
      pieces: list[str | int | records.Span]
      if index % 2 == 0:
        lead = ["\n", *markup(chat.user)] if index else ["\n"] * newline
        pieces = [*lead, *turn, self.stop, "\n", *markup(chat.assistant)]
      else:
        lead = [chat.answer_lead] * (bool(turn) and isinstance(turn[0], str))
        cut = open_ended and index == len(turns) - 1
        pieces = [*lead, *turn] + [self.stop] * (not cut)
      ids = self._encode(pieces)
      tokens += ids
      labelled += [index % 2 == 1] * len(ids)
    stamps = tuple(p for turn in turns for p in turn if not isinstance(p, str))
    return Dialogue(tuple(tokens), tuple(labelled), stamps)

  def _when(self, query: str, question: bool) -> records.Turn:
    wording = self.wording
    template = wording.ground_question if question else wording.ground
    return (template.format(query),)

  def asking(
    self, query: str, *, question: bool = False, newline: bool = True
  ) -> Dialogue:
    """Returns a query and the start of its answer, up to the time token."""
    start = records.interleave([self.wording.found[0]], [])
    turns = [self._when(query, question), start]
    return self.dialogue(turns, open_ended=True, newline=newline)

  def absent(self, query: str) -> Dialogue:
    """Returns a query that no frame fits. No text is learned from it."""
    tokens = self.asking(query).tokens
    return Dialogue(tokens, (False,) * len(tokens), (), ())

  def moment(
    self,
    query: str,
    span: records.Span,
    occurrences: Sequence[records.Span],
    *,
    question: bool = False,
  ) -> Dialogue:
    """Returns a query answered by one of its occurrences."""
    answer = records.interleave(list(self.wording.found), [span])
    dialogue = self.dialogue([self._when(query, question), answer])
    return dataclasses.replace(dialogue, occurrences=tuple(occurrences))

  def captions(self, events: Iterable[tuple[records.Span, str]]) -> Dialogue:
    """Returns the captioning prompt, answered by events in order of time."""
    answer: list[str | records.Span] = []
    for span, sentence in sorted(events):
      sentence = sentence.rstrip(". ")
      if self.wording.time_first:
        answer += [" "] * bool(answer) + [span, f", {sentence}."]
      else:
        answer += [" " * bool(answer) + sentence, span]
    return self.dialogue([(self.wording.caption,), tuple(answer)])

  def question(self, question: str, options: Sequence[str]) -> records.Turn:
    listed = "".join(f"\n({i}) {option}" for i, option in enumerate(options))
    return (self.wording.question.format(f"{question}\nOptions:{listed}"),)

  def choosing(
    self, question: str, options: Sequence[str]
  ) -> tuple[Dialogue, list[int]]:
    """Returns a prompt that an option's number follows, and their ids."""
    asked = self.question(question, options)
    each = [
      self.dialogue([asked, (f"({index}",)], open_ended=True)
      for index in range(len(options))
    ]
    prompt = Dialogue(each[0].tokens[:-1], each[0].labelled[:-1], ())
    return prompt, [dialogue.tokens[-1] for dialogue in each]

  def texts(self, tokens: Sequence[int]) -> list[str]:
    """Returns the generated text before, between and after time tokens."""
    parts: list[list[int]] = [[]]
    for token in tokens:
      if token == self.stamp:
        parts.append([])
      elif token < self.stamp:
        parts[-1].append(token)
    return [self._tokenizer.decode(part) for part in parts]

  def sentences(self, texts: Sequence[str]) -> list[str]:
    """Returns the sentence of each time token in a generated caption."""
    own = texts[1:] if self.wording.time_first else texts[:-1]
    return [re.sub(r"^[\s,]+", "", text).strip() for text in own]
