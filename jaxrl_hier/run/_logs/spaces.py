"""The spaces that a log shows, and a log's steps as members of given spaces."""

from typing import Any

import jax
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, zeros
from jaxrl_hier.core._images import nest_spaces
from jaxrl_hier.core._spaces import (
    choice_sizes,
    first_choice,
    is_continuous,
    leaf_spaces,
    leaf_values,
    nest,
)
from jaxrl_hier.envs._checks import describe_space

_MOST_CHOICES = 1_000


def observation_space(obs: PyTree) -> Space:
    """Return an unbounded space for observations `[N, ...]`. Bytes in three axes are an image."""
    if isinstance(obs, dict):
        return spaces.Dict([(name, observation_space(x)) for name, x in obs.items()])
    if obs.dtype == np.uint8 and obs.ndim == 4:
        return spaces.Box(0, 255, obs.shape[1:], np.uint8)
    return spaces.Box(-np.inf, np.inf, obs.shape[1:] or (1,))


def action_space(action: PyTree, *, finds_switches: bool) -> Space:
    """Return the least space that holds actions `[N, ...]`. Whole numbers' types make choices.

    A table has no such types, so there a column of only 0 and 1 is taken for a switch.
    """
    if isinstance(action, dict):
        parts = ((name, action_space(x, finds_switches=False)) for name, x in action.items())
        return spaces.Dict([*parts])
    if finds_switches:
        are_switches = [np.isin(x[~np.isnan(x)], (0, 1)).all() and x.any() for x in action.T]
        columns = (
            np.bool_(x == 1) if is_switch else x
            for x, is_switch in zip(action.T, are_switches, strict=True)
        )
        if any(are_switches):
            own = [action_space(x, finds_switches=False) for x in columns]
            return own[0] if len(own) == 1 else spaces.Tuple(own)
    if action.dtype.kind == "f":
        action = action.reshape(len(action), *action.shape[1:] or (1,))
        is_known = np.isfinite(action)
        low = action.min(0, initial=np.inf, where=is_known)
        return spaces.Box(low, np.maximum(low, action.max(0, initial=-np.inf, where=is_known)))
    low, high = action.min(0).astype(int), action.max(0).astype(int)
    require(
        np.max(high - low) < _MOST_CHOICES,
        f"The actions are whole numbers from {np.min(low)} to {np.max(high)}, which are too many "
        "to be choices. Give them as floats.",
    )
    if action.ndim == 1:
        return spaces.Discrete(high - low + 1, start=low)
    return spaces.MultiDiscrete(high - low + 1, start=low)


def with_bounds(space: Space, low: Any, high: Any) -> Space:
    """Replace the bounds of the continuous entries, where any are given."""
    boxes: list[Any] = [part for part in leaf_spaces(space) if is_continuous(part)]
    sizes, limits = [box.low.size for box in boxes], []
    for name, given in (("low", low), ("high", high)):
        require(
            given is None or (boxes and np.size(given) in (1, sum(sizes))),
            f"fit.action_{name} has {np.size(given)} numbers, but the action has {sum(sizes)} "
            "continuous entries.",
        )
        own = np.concatenate([[], *(getattr(box, name).ravel() for box in boxes)])
        limits.append(own if given is None else np.broadcast_to(given, own.shape))
    require((limits[0] <= limits[1]).all(), "fit.action_low must not be above fit.action_high.")
    pieces = iter(np.split(np.array(limits, np.float32), np.cumsum(sizes)[:-1], 1))
    parts = (
        spaces.Box(*next(pieces).reshape(2, *part.shape or ())) if is_continuous(part) else part
        for part in leaf_spaces(space)
    )
    return nest_spaces(space, [*parts])


def in_space(subject: str, values: PyTree, space: Space) -> PyTree:
    """Return arrays `[N, ...]` as members of a space. A flat row holds its parts in their order."""
    examples = leaf_values(space, zeros(space))
    sizes, count = [x.size for x in examples], len(jax.tree.leaves(values)[0])
    shapes = jax.tree.map(lambda x: [*x.shape[1:]], values)
    misfit = f"{subject} have the shape {shapes}, which does not fit {describe_space(space)}."
    if isinstance(values, dict):
        structures = map(jax.tree.structure, (values, zeros(space)))
        require(len({*structures}) == 1, misfit)
        parts = leaf_values(space, values)
    else:
        require(values[0].size == sum(sizes), misfit)
        is_whole = len(sizes) == 1
        parts = (
            [values] if is_whole else np.split(values.reshape(count, -1), np.cumsum(sizes)[:-1], 1)
        )

    def member(part: Space, example: np.ndarray, x: np.ndarray) -> np.ndarray:
        require(x[0].size == example.size and (x.ndim < 3 or x.shape[1:] == example.shape), misfit)
        x = x.reshape(count, *example.shape)
        if not is_continuous(part):
            first = first_choice(part)
            last = first + np.reshape(choice_sizes(part), example.shape) - 1
            is_wrong = (x < first) | (x > last) | (x % 1 != 0)
            require(
                not is_wrong.any(),
                f"{subject} hold {x.flat[is_wrong.argmax()]:g}, outside {describe_space(part)}.",
            )
        return x.astype(example.dtype, copy=False)

    return nest(space, map(member, leaf_spaces(space), examples, parts))
