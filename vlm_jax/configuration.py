"""Reads config files, applies overrides and checks values."""

import ast
from collections.abc import Iterator, Mapping
import difflib
import importlib.resources
import math
import pathlib
import runpy
from typing import Any

import ml_collections

from vlm_jax import errors

type Config = ml_collections.ConfigDict

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def _split(spec: str) -> tuple[pathlib.Path, str]:
  path, _, variant = spec.partition(".py:")
  return pathlib.Path(path + ".py" if path != spec else spec), variant


def is_spec(spec: str) -> bool:
  """Returns whether a name has the form FILE.py or FILE.py:VARIANT."""
  return _split(spec)[0].suffix == ".py"


def name(spec: str) -> str:
  """Returns `distime_tiny` for `configs/distime.py:tiny`."""
  path, variant = _split(spec)
  return f"{path.stem}_{variant}" if variant else path.stem


def read(spec: str) -> Config:
  """Runs a config file, or the packaged one if `configs/NAME` is absent."""
  path, variant = _split(spec)
  if not path.is_file() and str(path.parent) in ("configs", "."):
    packaged = importlib.resources.files("vlm_jax.configs") / path.name
    path = pathlib.Path(str(packaged)) if packaged.is_file() else path
  if path.suffix != ".py" or not path.is_file():
    raise errors.UserError(
      f"There is no config file {path}. Try --config=configs/distime.py."
    )
  get_config = runpy.run_path(str(path)).get("get_config")
  if get_config is None:
    raise errors.UserError(f"{path} defines no get_config function.")
  try:
    return get_config(variant) if variant else get_config()
  except (AttributeError, KeyError, TypeError, ValueError) as error:
    raise errors.UserError(f"{path}: {error}") from error


def items(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
  """Yields the dotted key and the value of every setting."""
  for key, value in config.items():
    if isinstance(value, ml_collections.ConfigDict | dict):
      yield from items(value, f"{prefix}{key}.")
    else:
      yield f"{prefix}{key}", value


def _convert(value: Any, kind: type) -> Any:
  if isinstance(value, str) and kind is not str:
    if kind is bool:
      return _BOOLEANS[value.lower()]
    value = ast.literal_eval(value)
  if kind is tuple and isinstance(value, list | tuple):
    return tuple(value)
  if kind is float and type(value) in (int, float) and math.isfinite(value):
    return float(value)
  if kind is str and isinstance(value, pathlib.PurePath):
    return str(value)
  if kind is float or type(value) is not kind:
    raise TypeError(value)
  return value


def override(config: Config, values: Mapping[str, Any]) -> None:
  """Sets dotted keys, reading text as the type that each key has."""
  current = dict(items(config))
  for key, value in values.items():
    if key not in current:
      last = key.rpartition(".")[2]
      close = [k for k in current if k.rpartition(".")[2] == last]
      close = close or difflib.get_close_matches(key, current, 1, cutoff=0)
      raise errors.UserError(
        f"The config has no key {key!r}. Did you mean {close[0]!r}?"
      )
    try:
      value = _convert(value, type(current[key]))
    except (KeyError, SyntaxError, TypeError, ValueError) as error:
      raise errors.UserError(
        f"{key} takes a value of type {type(current[key]).__name__}, such as "
        f"{current[key]!r}, not {value!r}."
      ) from error
    config.update_from_flattened_dict({key: value})


def check_choice(config: Config, key: str, *choices: Any) -> None:
  if config[key] not in choices:
    raise errors.UserError(
      f"{key} is {config[key]!r}; use one of {', '.join(map(str, choices))}."
    )


def check_range(
  config: Config, keys: str, low: float, high: float = math.inf
) -> None:
  """Checks that each of some space-separated keys is within closed bounds."""
  for key in keys.split():
    if not low <= config[key] <= high:
      bounds = f"at least {low}" if high == math.inf else f"{low} to {high}"
      raise errors.UserError(f"{key} is {config[key]}; it must be {bounds}.")


def _check_pairs(config: Config, key: str, first: Any, example: str) -> None:
  for pair in config[key]:
    match pair:
      case [a, int() | float() as b] if isinstance(a, first) and b >= 0:
        continue
    raise errors.UserError(f"{key} takes pairs, as in {example}.")


def check(config: Config) -> None:
  """Checks the settings that every task has."""
  check_choice(config, "dtype", "auto", "bfloat16", "float32")
  check_range(config, "batch_size microbatches checkpoint_every min_steps", 1)
  check_range(config, "seed", 0, 2**31 - 1)
  check_range(config, "num_steps epochs optimizer.learning_rate", 0)
  check_range(config, "optimizer.weight_decay optimizer.clip_norm", 0)
  check_range(config, "optimizer.warmup_fraction", 0, 1)
  check_range(config, "optimizer.schedule_steps", 0)
  check_choice(
    config, "optimizer.decay", "cosine", "linear", "polynomial", "steps"
  )
  check_choice(config, "optimizer.name", "adamw", "sgd")
  _check_pairs(config, "optimizer.changes", int | float, "((0.5, 0.1),)")
  _check_pairs(config, "optimizer.rate_factors", str, "(('head/', 10),)")
