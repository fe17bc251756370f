"""The entries of a step's `info` that a task's `compute_reward` reads, as numbers for a replay.

A number is named by its key, such as `crashed`, and an element of an array as `force[0,2]`. NaN
stands for an entry that a step lacks.
"""

import functools
import math
import re
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

_LARGEST_ARRAY = 64


def entry_names(key: str, value: Any) -> list[str]:
    """Name the numbers in one value. Text, lists, objects and large arrays have none."""
    array = np.asarray(value if hasattr(value, "dtype") or isinstance(value, int | float) else None)
    if array.dtype.kind not in "biuf" or array.size > _LARGEST_ARRAY:
        return []
    return [f"{key}[{','.join(map(str, i))}]" if i else key for i in np.ndindex(array.shape)]


def read_entries(info: Mapping[str, Any], names: Sequence[str], xp: ModuleType = np) -> dict:
    """Return the named numbers of one step's info."""

    def read(name: str) -> Any:
        key, at = (name, ()) if name in info else _parsed(name)
        try:
            return xp.asarray(info[key], np.float32)[at].reshape(())
        except (LookupError, TypeError, ValueError):
            return np.float32(math.nan)

    return {name: read(name) for name in names}


def restored(
    entries: Mapping[str, Any], example: Mapping[str, Any], xp: ModuleType = np
) -> dict[str, Any]:
    """Return an info with these numbers `[...]`, in the shapes and types of an `example`.

    The example's values also take the place of those that are missing.
    """
    elements: dict[str, dict[tuple[int, ...], Any]] = {}
    names: dict[str, list[str]] = {}
    for name, value in entries.items():
        key, at = _parsed(name)
        names.setdefault(key, []).append(name)
        elements.setdefault(key, {})[at] = value
    info = {}
    for key, own in elements.items():
        array = xp.stack([own[at] for at in sorted(own)], -1)
        array = array.reshape((*array.shape[:-1], *(i + 1 for i in max(own))))
        if set(entry_names(key, usual := example.get(key))) == {*names[key]}:
            array = xp.where(xp.isnan(array), xp.asarray(usual, np.float32), array)
            if (kind := np.asarray(usual).dtype).kind in "biu":
                array = _as_whole_numbers(array, kind, xp)
        info[key] = array[()]
    return info


def _as_whole_numbers(array: Any, kind: np.dtype, xp: ModuleType) -> Any:
    """Flags and indices become such again. On the host, a 0 may also have stood for a float."""
    if xp is not np:
        return array.astype(bool if kind.kind == "b" else np.int32)
    with np.errstate(invalid="ignore"):
        return cast if np.array_equal(cast := array.astype(kind), array) else array


@functools.cache
def _parsed(name: str) -> tuple[str, tuple[int, ...]]:
    match = re.fullmatch(r"(.+)\[(\d+(?:,\d+)*)\]", name)
    return (match[1], tuple(map(int, match[2].split(",")))) if match else (name, ())
