"""What the trainer and the commands ask of a task."""

from collections.abc import Callable, Mapping, Sequence
import dataclasses
import os
import pathlib
from typing import Any, ClassVar, Literal, Protocol

from flax import struct
import jax

Params = dict[str, jax.Array]  # By path, as in "decoder/norm/scale".
Layout = Mapping[str, jax.ShapeDtypeStruct]  # Each with its sharding.
Path = str | os.PathLike
type Inputs = Any  # A path, a PIL image or an RGB array, or a batch of them.


def listed(given: Any) -> list[Any]:
  """Returns a list, of one text or of several."""
  return [given] if isinstance(given, str) else list(given)


@struct.dataclass
class Loss:
  """Means over a batch's examples, and their number."""

  total: jax.Array
  terms: dict[str, jax.Array]
  examples: jax.Array
  # New values of trained weights that follow the data and not a gradient.
  statistics: Params = struct.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Examples:
  """The training stream."""

  # An endless `grain.MapDataset` of {"id": number, "inputs": tree of arrays}.
  dataset: Any
  per_epoch: int
  describe: Callable[[int], str]  # Names an id for the user.
  # Fills caches before the first step. The stream must work without it.
  warm: Callable[[], None] = lambda: None


@dataclasses.dataclass(frozen=True)
class Evaluation:
  """The result of scoring every evaluation example once."""

  metrics: dict[str, float]
  summary: str
  predictions: Mapping[str, str | bytes]  # Submission files, by name.
  pictures: Callable[[], list[tuple[str, bytes]]]  # Captions and PNGs.
  sample_flags: Sequence[str] = ()  # `predict` flags for one of the examples.


@dataclasses.dataclass(frozen=True)
class Form:
  """What `demo` asks for and shows."""

  medium: Literal["image", "video"]
  queries: str = ""  # What they are, if the model takes any.
  picture: str | None = None  # The key of a result's PNG, if it draws one.


class Predictor(Protocol):
  """A model ready for a user's own files."""

  form: ClassVar[Form]

  def predict(
    self,
    inputs: Inputs,
    queries: str | Sequence[str] = (),
    *,
    output: Path | None = None,
    **options: Any,
  ) -> list[dict[str, Any]]:
    """Returns what the `predict` command prints."""


@dataclasses.dataclass(frozen=True)
class Start:
  """What a task starts from."""

  exported: pathlib.Path | None = None  # A model, in place of the backbone.
  with_weights: bool = True  # If not, `init` is never called: fetch none.


class Task(Protocol):
  """One paper's model, data and scores.

  `tasks/NAME/task.py` has a function `create(config, mesh, start)` that returns
  one. With several processes, all of them call each method.
  """

  def read(self, *, train: bool) -> str:
    """Reads and checks the data, before anything costly; returns its digest."""

  def layout(self) -> Layout:
    """Returns what `init` would, as shapes."""

  def init(self) -> Params:
    """Returns the starting weights, sharded over the mesh."""

  def trains(self, path: str) -> bool:
    """Returns whether a parameter is trained."""

  def examples(self, params: Any) -> Examples:
    """Returns the training stream; it may use the frozen weights.

    Given `layout`'s result instead, only the examples' shapes need be right.
    """

  def loss(self, params: Params, inputs: Any, key: jax.Array) -> Loss:
    """A pure function of a batch of inputs."""

  def evaluate(self, params: Params) -> Evaluation:
    """Scores the evaluation split through the task's predictor."""

  def predictor(self, params: Params) -> Predictor:
    """Wraps the weights for use."""

  def save_assets(self, folder: pathlib.Path) -> None:
    """Writes the rest of an exported model. Only one process calls this."""
