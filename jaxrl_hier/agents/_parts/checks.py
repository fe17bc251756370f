"""Checks of settings against a task's sizes, and of users' functions, before anything compiles."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import PyTree

Unused: TypeAlias = dict[str, str]
"""The settings or sections that have no effect, by dotted name, each with what it would need."""


def unused(*names: str, unless: object, needs: str) -> Unused:
    return {} if unless else dict.fromkeys(names, needs)


def within(section: str, names: Unused) -> Unused:
    return {f"{section}.{name}": needs for name, needs in names.items()}


def require_capacity(setting: str, capacity: int, steps_per_rollout: int) -> None:
    require(
        capacity >= steps_per_rollout,
        f"{setting} is {capacity}, below the {steps_per_rollout} steps of one rollout. Raise it, "
        "or lower update_every.",
    )


def require_size(name: str, value: float | Sequence[float] | None, size: int) -> None:
    """Check a setting that is one number, or one for each dimension."""
    require(
        np.shape(value) in ((), (size,)),  # type: ignore[arg-type]
        f"{name} takes one number or {size}, one for each dimension, but got {value}.",
    )


def traced(setting: str, function: Callable[..., Any], *examples: PyTree) -> PyTree:
    """Return the shapes that a user's function gives, or say why it cannot be compiled."""
    try:
        return jax.eval_shape(function, *examples)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise UsageError(
            f"The {setting} function fails on one example ({cause}). "
            "It must take one item, not a batch, and be written with jax.numpy."
        ) from error


def require_shapes(
    setting: str, function: Callable[..., Any], *examples: PyTree, expected: PyTree
) -> None:
    """Check that a user's function compiles, and returns arrays shaped like `expected`."""
    got = jax.tree.map(np.shape, traced(setting, function, *examples))
    want = jax.tree.map(np.shape, expected)
    require(got == want, f"The {setting} function must return shapes {want}, but gives {got}.")


def require_entries(setting: str, entries: Sequence[int], size: int) -> None:
    require(
        all(-size <= entry < size for entry in entries),
        f"{setting} {list(entries)} must list entries of a state that has {size}.",
    )
