"""Checks that the sides of a row agree, and then times them in turn."""

from collections.abc import Iterator, Mapping
import concurrent.futures
import functools
import multiprocessing
import pathlib
import re
import statistics
from typing import Any, NamedTuple

import jax
import torch
from torch.utils import flop_counter

from benchmarks import common
from vlm_jax.layers import precision
from vlm_jax.reporting import monitor

_ROW_SECONDS = 45  # After these, a row starts no round that was not asked for.


class Machine(NamedTuple):
  dtype: str
  rate: float  # FLOPs a second, on a large matrix product.


class Warm(NamedTuple):
  """What a side's first calls showed."""

  first_s: float
  output: Any
  flops: int | None = None  # Of the matrix products that PyTorch ran.
  compiled: bool = False  # Whether `torch.compile` was the faster.
  share: float = 1.0  # Of the job's equal parts, how much this side does.


def _resident(field: str) -> int:
  status = pathlib.Path("/proc/self/status").read_text()
  return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


class _Side:
  """A job is a method that returns its result on the host.

  If that result is random, `JOB_output` gives one for the sides to agree on.
  """

  def __init__(self) -> None:
    self._imports = _resident("VmRSS")

  def ask(self, method: str, *args: Any) -> Any:
    return getattr(self, method)(*args)

  def timed(self, job: str) -> tuple[float, Any]:
    return common.timed(getattr(self, job))

  def output(self, job: str, result: Any) -> Any:
    return getattr(self, f"{job}_output", lambda: result)()

  def reset_peak(self) -> None:
    pathlib.Path("/proc/self/clear_refs").write_text("5")

  def peak(self) -> int:
    return _resident("VmHWM") - self._imports


class Ours(_Side):
  """Is made from a scratch folder, and whether weights are random."""

  def brief(self) -> Any:
    """Returns what a peer is made from."""
    raise NotImplementedError

  def agree(self, job: str, ours: Any, theirs: Any, exact: bool) -> None:
    """Raises if outputs differ; `exact` if both sides are in float32."""
    raise NotImplementedError

  @functools.cache  # noqa: B019 - A process has one side.
  def machine(self) -> Machine:
    dtype = precision.resolve("auto")
    return Machine(dtype, max(monitor.matmul_rate(dtype) for _ in range(8)))

  def warm(self, job: str) -> Warm:
    seconds, result = self.timed(job)
    return Warm(seconds, self.output(job, result))

  def peak(self) -> int:
    if device := jax.local_devices()[0].memory_stats():
      return device["peak_bytes_in_use"]
    return super().peak()


def _attention_flops(products: int, skipped: int, *shapes: Any, **_: Any):
  query, key, value = shapes[skipped : skipped + 3]
  return 2 * products * query[:-1].numel() * key[-2] * value[-1]


def _flop_counter() -> flop_counter.FlopCounterMode:
  """Also counts the CPU's fused attention, which PyTorch's own leaves out."""
  name, aten = "_scaled_dot_product_flash_attention_for_cpu", torch.ops.aten
  return flop_counter.FlopCounterMode(
    display=False,
    custom_mapping={
      getattr(aten, name): functools.partial(_attention_flops, 2, 0),
      getattr(aten, f"{name}_backward"): functools.partial(
        _attention_flops, 4, 1
      ),
    },
  )


class Theirs(_Side):
  """Is made from our brief, whether it is tuned, and a dtype's name."""

  def __init__(self, tuned: bool, dtype: str) -> None:
    super().__init__()
    self.tuned, self.dtype = tuned, getattr(torch, dtype)
    self.device = common.torch_device()

  def put(self, values: Any) -> torch.Tensor:
    return torch.tensor(values, device=self.device)

  def compile(self, *modules: torch.nn.Module) -> None:
    """Marks modules for compilation, if tuned. Like ones share a program."""
    for module in modules * self.tuned:
      module.compile(dynamic=False)

  def share(self, job: str) -> float:
    """Returns how much of a long job of equal parts this side does."""
    return 1.0

  def dtype_name(self) -> str:
    return str(self.dtype).removeprefix("torch.")

  def warm(self, job: str) -> Warm:
    """If tuned, goes on with `torch.compile` only where that is faster."""
    if not self.tuned:
      seconds, result = self.timed(job)
      return Warm(seconds, self.output(job, result), share=self.share(job))
    torch.compiler.set_stance("force_eager")
    torch.backends.mha.set_fastpath_enabled(False)  # It hides its products.
    with _flop_counter() as counter:
      self.timed(job)
    torch.backends.mha.set_fastpath_enabled(True)
    eager, _ = self.timed(job)
    torch.compiler.set_stance("default")
    first, _ = self.timed(job)
    seconds, result = self.timed(job)
    torch.compiler.set_stance("force_eager")
    output = self.output(job, result)
    if compiled := seconds < eager:
      torch.compiler.set_stance("default")
    flops = counter.get_total_flops()
    return Warm(first if compiled else eager, output, flops, compiled)

  def reset_peak(self) -> None:
    super().reset_peak()
    if self.device == "cuda":
      torch.cuda.reset_peak_memory_stats()

  def peak(self) -> int:
    if self.device == "cuda":
      return torch.cuda.max_memory_allocated()
    return super().peak()


_held: list[_Side] = []  # In a worker of `Apart`, its side.


def _hold(make: type[_Side], *args: Any) -> None:
  _held.append(make(*args))


def _ask(*args: Any) -> Any:
  return _held[0].ask(*args)


class Apart(concurrent.futures.ProcessPoolExecutor):
  """Holds a side in a process of its own, so that its memory is its own."""

  def __init__(self, make: type[_Side], *args: Any) -> None:
    super().__init__(1, multiprocessing.get_context("spawn"))
    self.submit(_hold, make, *args).result()

  def ask(self, *args: Any) -> Any:
    return self.submit(_ask, *args).result()


def race(
  job: str, ours: Any, peers: Mapping[str, Any], rounds: int | None
) -> Iterator[dict[str, Any]]:
  """Yields a line of figures for each peer; times are medians of the rounds."""
  sides, machine = {"ours": ours, **peers}, ours.ask("machine")
  warm = {name: side.ask("warm", job) for name, side in sides.items()}
  dtypes = {name: peer.ask("dtype_name") for name, peer in peers.items()}
  for name, dtype in dtypes.items():
    exact = dtype == machine.dtype == "float32"
    ours.ask("agree", job, warm["ours"].output, warm[name].output, exact)
  for side in sides.values():
    side.ask("reset_peak")
  times: list[dict[str, float]] = []
  for _ in range(rounds or 3):
    times.append({name: x.ask("timed", job)[0] for name, x in sides.items()})
    if not rounds and sum(sum(t.values()) for t in times) > _ROW_SECONDS:
      break
  median = {name: statistics.median(t[name] for t in times) for name in sides}
  flops = warm["tuned"].flops if "tuned" in peers else None
  for name, peer in peers.items():
    share = warm[name].share
    each = [t[name] / share / t["ours"] for t in times]
    yield dict(
      peer=name,
      ours_s=median["ours"],
      peer_s=median[name] / share,
      speedup=median[name] / share / median["ours"],
      least_speedup=min(each),
      most_speedup=max(each),
      rounds=len(times),
      ours_compile_s=max(warm["ours"].first_s - median["ours"], 0.0),
      peer_compile_s=max(warm[name].first_s - median[name], 0.0),
      peer_compiled=warm[name].compiled,
      ours_peak_gib=ours.ask("peak") / 2**30,
      peer_peak_gib=peer.ask("peak") / 2**30,
      ceiling_share=flops and flops / median["ours"] / machine.rate,
      ceiling_gflops=machine.rate / 1e9,
      ours_dtype=machine.dtype,
      peer_dtype=dtypes[name],
    )
