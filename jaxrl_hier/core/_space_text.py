"""Spaces as the plain values that a file of settings can hold, and the names of their entries."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import UsageError
from jaxrl_hier.core._spaces import encoded_size


def space_as_list(space: Space) -> list[Any]:
    """Return the space's kind, and then what `space_from_list` needs to make it."""
    match space:
        case spaces.Dict():
            return ["Dict", *([name, space_as_list(part)] for name, part in space.items())]
        case spaces.Tuple():
            return ["Tuple", *map(space_as_list, space)]
        case spaces.Box():
            limits = (x.flat[0] if (x == x.flat[0]).all() else x for x in (space.low, space.high))
            return ["Box", str(space.dtype), [*space.shape], *(x.tolist() for x in limits)]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
        case spaces.MultiBinary():
            return ["MultiBinary", [*space.shape]]
    raise UsageError(f"The space {space} is not supported.")


def space_from_list(described: Any) -> Space:
    match [*described]:
        case ["Dict", *parts]:
            return spaces.Dict([(name, space_from_list(part)) for name, part in parts])
        case ["Tuple", *parts]:
            return spaces.Tuple(map(space_from_list, parts))
        case ["Box", dtype, shape, low, high]:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case ["Discrete", count, start]:
            return spaces.Discrete(count, start=start)
        case ["MultiDiscrete", counts, start]:
            return spaces.MultiDiscrete(counts, start=start)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
    raise UsageError(f"{described} does not describe a space.")


def entry_names(space: Space, name: str) -> list[str]:
    """Name each entry of the vectors that `encode` makes. A Dict's keys replace the `name`."""
    if isinstance(space, spaces.Dict):
        return [x for key, part in space.items() for x in entry_names(part, str(key))]
    if isinstance(space, spaces.Tuple):
        return [x for i, part in enumerate(space) for x in entry_names(part, f"{name}[{i}]")]
    size = encoded_size(space)
    return [name] if size == 1 else [f"{name}[{i}]" for i in range(size)]
