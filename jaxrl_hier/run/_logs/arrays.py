"""A log in arrays that have D4RL's names, in an NPZ file or in a dict."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl_hier._errors import UsageError, require, suggestion
from jaxrl_hier.core import PyTree
from jaxrl_hier.run._logs.log import Log

_NAMES = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
_SYNONYMS = {"terminations": "terminals", "truncations": "timeouts"}
_UNCLEAR = ("done", "dones", "terminated", "truncated", "episode", "episode_starts", "next_obs")


def read_arrays(name: str, given: Mapping[str, Any]) -> Log:
    """Read arrays `[N, ...]`. The parts of a Dict are in a dict, or named `observations/key`."""
    arrays = _by_name(name, given)
    count = len(jax.tree.leaves(arrays["actions"])[0])
    if "next_observations" not in arrays and _lengths(arrays["observations"]) == {count + 1}:
        return _with_last_observation(name, arrays)
    for key, own in arrays.items():
        require(
            _lengths(own) == {count},
            f"In {name}, {key} has {min(_lengths(own) - {count}, default=0):,} rows, but there are "
            f"{count:,} actions.",
        )
    reward, terminated, cut = (_column(name, arrays, key, count) for key in _NAMES[2:5])
    obs, next_obs = arrays["observations"], arrays.get("next_observations")
    goes_on = ~(terminated | cut) & (np.arange(count) < count - 1)
    if next_obs is not None:
        shapes = [jax.tree.map(np.shape, x) for x in (obs, next_obs)]
        require(
            shapes[0] == shapes[1],
            "In {}, observations has the shape {}, but next_observations {}.".format(name, *shapes),
        )
        for now, later in zip(*map(jax.tree.leaves, (obs, next_obs)), strict=True):
            goes_on[:-1] &= (now[1:] == later[:-1]).all(tuple(range(1, now.ndim)))
    return Log(name, obs, arrays["actions"], reward, terminated, goes_on, next_obs)


def _with_last_observation(name: str, arrays: dict[str, PyTree]) -> Log:
    """Read one episode that has one more observation than it has actions."""
    obs = arrays["observations"]
    count = min(_lengths(obs)) - 1
    for key in {"terminals", "timeouts"} & arrays.keys():
        require(
            not np.any(arrays[key][: count - 1]),
            f"{name} has one more observation than actions, but several episodes. Give each step "
            "its observation, and its next_observations.",
        )
    now, later = (jax.tree.map(lambda x, at=at: x[at], obs) for at in (np.s_[:-1], np.s_[1:]))
    return read_arrays(name, arrays | {"observations": now, "next_observations": later})


def _by_name(name: str, given: Mapping[str, Any]) -> dict[str, PyTree]:
    arrays: dict[str, PyTree] = {}
    for key in given:
        head, _, part = str(key).partition("/")
        head = _SYNONYMS.get(head, head)
        require(
            head not in (*_UNCLEAR, *(x[:-1] for x in _NAMES)),
            f"{name} has an array {key}, which would be ignored. Call it by one of these names: "
            f"{', '.join(_NAMES)}.",
        )
        if head in _NAMES:
            own = _numbers(name, key, given)
            arrays[head] = arrays.get(head, {}) | {part: own} if part else own
    for key in _NAMES[:2]:
        near = suggestion(key, map(str, given))
        require(key in arrays, f"{name} has no array {key}.{near} It has {[*given]}.")
    return arrays


def _numbers(name: str, key: str, holder: Mapping[str, Any]) -> PyTree:
    try:
        if isinstance(values := holder[key], Mapping):
            return {part: _numbers(name, part, values) for part in values}
        array = np.asarray(values)
    except ValueError as error:
        raise UsageError(f"In {name}, {key} is not an array of numbers. {error}") from None
    require(
        array.dtype.kind in "biuf" and array.ndim and array.size,
        f"In {name}, {key} must have a row of numbers for each step, but is "
        f"{array.dtype}{[*array.shape]}.",
    )
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array


def _lengths(arrays: PyTree) -> set[int]:
    return {*map(len, jax.tree.leaves(arrays))}


def _column(name: str, arrays: dict[str, PyTree], key: str, count: int) -> Any:
    """Return the rewards or None, or else some flags."""
    if key not in arrays:
        return None if key == "rewards" else np.zeros(count, bool)
    values = arrays[key]
    require(np.size(values) == count, f"In {name}, {key} must have one number for each step.")
    values = values.ravel()
    return np.float32(values) if key == "rewards" else as_flags(f"In {name}, {key}", values)


def as_flags(subject: str, values: np.ndarray) -> np.ndarray:
    is_wrong = (values != 0) & (values != 1)
    row = is_wrong.argmax()
    require(not is_wrong[row], f"{subject} must be 0 or 1, but is {values[row]} in row {row + 1}.")
    return values == 1
