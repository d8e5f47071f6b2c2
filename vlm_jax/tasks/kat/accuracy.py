"""The accuracy of one answer, from 0 to 1, by each benchmark's rule."""

import collections
from collections.abc import Sequence
import re
import string

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = "zero one two three four five six seven eight nine ten".split()
_ARTICLES = ("a", "an", "the")
# The official scorer restores any one missing apostrophe of these.
_CONTRACTED = """
'ow's'at 'twas ain't aren't can't could've couldn't couldn't've didn't doesn't
don't hadn't hadn't've hasn't haven't he'd he'd've he's how'd how'll how's isn't
it'd it'd've it'll ma'am might've mightn't mightn't've must've mustn't needn't
not've o'clock oughtn't shan't she'd've should've shouldn't shouldn't've
somebody'd've somebody'll somebody's someone'd someone'd've someone'll someone's
something'd something'd've something'll that's there'd there'd've there're
there's they'd they'd've they'll they're they've wasn't we'd've we've weren't
what'll what're what's what've when's where'd where's where've who'd who'd've
who'll who's who've why'll why're why's won't would've wouldn't wouldn't've
y'all y'all'd've y'all'll you'd you'd've you'll you're you've
""".split()
CONTRACTIONS = {
  word[:i] + word[i + 1 :]: word
  for word in _CONTRACTED
  for i, letter in enumerate(word)
  if letter == "'"
} | {"somebody'd": "somebodyd"}  # Its table has this one backwards.
_SPELLINGS = {"none": "0"} | {w: str(i) for i, w in enumerate(_NUMBERS)}


def _trimmed(answer: str) -> str:
  return re.sub("[\n\t]", " ", answer).strip()


def normalise(answer: str) -> str:
  """Returns an answer in the form in which the official scorer compares."""
  given = result = _trimmed(answer)
  grouped = re.search("[0-9],[0-9]", given)
  for mark in _PUNCTUATION:
    vanishes = grouped or f"{mark} " in given or f" {mark}" in given
    result = result.replace(mark, "" if vanishes else " ")
  # The official code passes a flag as this count; published scores have it.
  result = re.sub(r"\.(?![0-9])", "", result, count=32)
  words = (_SPELLINGS.get(word, word) for word in result.lower().split())
  return " ".join(CONTRACTIONS.get(w, w) for w in words if w not in _ARTICLES)


def _agreement(matches: int) -> float:
  return min(matches / 3, 1.0)


def vqa_accuracy(prediction: str, answers: Sequence[str]) -> float:
  """Returns the official score: the mean with each answer left out in turn."""
  if not answers:
    raise ValueError("A question needs at least one true answer.")
  form = normalise if len({*map(_trimmed, answers)}) > 1 else _trimmed
  hits = [form(answer) == form(prediction) for answer in answers]
  return sum(_agreement(sum(hits) - hit) for hit in hits) / len(hits)


def normalise_kat(answer: str) -> str:
  bare = answer.lower().translate(str.maketrans("", "", string.punctuation))
  return " ".join(re.sub(r"\b(a|an|the)\b", " ", bare).split())


def kat_accuracy(prediction: str, answers: Sequence[str]) -> float:
  """Returns the release's score, which is higher than the official one."""
  return _agreement(
    [*map(normalise_kat, answers)].count(normalise_kat(prediction))
  )


def direct_accuracy(prediction: str, answers: Sequence[str]) -> float:
  """Returns A-OKVQA's score, which compares the texts as they are."""
  return _agreement(list(answers).count(prediction))


def vote(answers: Sequence[str]) -> str:
  """Returns the commonest answer; of equals, the earliest."""
  counts = collections.Counter(map(normalise, answers))
  return max(answers, key=lambda answer: counts[normalise(answer)])
