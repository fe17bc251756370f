"""Nested settings: merging layers of them, and flattening them to dotted names."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

import flax.linen as nn
import numpy as np
import optax

from jaxrl_hier._errors import require, require_at_most
from jaxrl_hier._settings.references import portable

Settings = dict[str, Any]
MAX_DEPTH = 32
"""The number of levels to which settings may be nested."""
MAX_VALUES = 1_000_000
"""The number of values that a list or a file of settings may hold."""
_SHORT = {"env": "env.id", "agent": "agent.id", "init_from": "init_from.run"}
_SECTIONS = ("env", "env.kwargs", "eval", "eval.metrics", "agent")


def merge(*layers: Mapping[str, Any]) -> Settings:
    """Nest and overlay settings, later over earlier. Keys may be dotted.

    `env` and `agent` alone stand for their `id`, and `init_from` for its `run`. A true `fit` stands
    for its defaults.
    """
    merged: Settings = {}
    for layer in layers:
        for key, value in flatten(layer):
            value = {} if key == "fit" and value is True else value
            *parents, name = (
                key if value is None and key == "init_from" else _SHORT.get(key, key)
            ).split(".")
            branch = merged
            for parent in parents:
                if not isinstance(branch.get(parent), dict):
                    branch[parent] = {}
                branch = branch[parent]
            if value != {} or not isinstance(branch.get(name), dict):
                branch[name] = value
    return merged


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted names with plain values, as YAML holds them. An empty section is `{}`."""
    for name, value in settings.items():
        key = f"{prefix}{name}"
        _require_shallow(key, key.count("."))
        require(
            not isinstance(value, nn.Module | optax.GradientTransformation),
            f"{key} is an object, which config.yaml cannot hold. Give the class or function that "
            "makes it, or its name as file.py:name. An optimiser's goes under its `id`.",
        )
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = dataclasses.asdict(value)
        if isinstance(value, Mapping) and value and all(isinstance(k, str) for k in value):
            yield from flatten(value, f"{key}.")
        elif (plain := _plain(key, value)) not in (None, {}) or key not in _SECTIONS:
            yield key, plain


def _require_shallow(key: str, depth: int) -> None:
    require(depth <= MAX_DEPTH, f"{key[:40]} is nested more than {MAX_DEPTH} levels deep.")


def _plain(key: str, value: Any, depth: int = 0) -> Any:
    _require_shallow(key, depth)
    if isinstance(value, np.ndarray | np.generic):
        require_at_most(f"The size of {key}", value.size, MAX_VALUES)
        return value.tolist()
    if isinstance(value, list | tuple | range):
        require_at_most(f"The length of {key}", len(value[: 2**62]), MAX_VALUES)
        return [_plain(key, item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {name: _plain(key, item, depth + 1) for name, item in value.items()}
    require(
        not (callable(value) and key.startswith("env.kwargs.")),
        f"{key} cannot be a function or a class. Give env a factory that passes it on.",
    )
    value = os.fspath(value) if isinstance(value, os.PathLike) else portable(value)
    require(
        value is None or isinstance(value, str | int | float),
        f"{key} is {value!r}, which config.yaml cannot hold. Give numbers, text or lists, or "
        "name a class or factory that makes it.",
    )
    return value
