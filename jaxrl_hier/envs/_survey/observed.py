"""An environment's observation space, as agents read it. No observation is changed."""

from collections.abc import Sequence

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core._images import nest_spaces
from jaxrl_hier.core._spaces import is_supported, leaf_spaces
from jaxrl_hier.envs._adapters.families import minigrid
from jaxrl_hier.envs._adapters.wrappers import layers

_MOST_CODES = 1_000_000


def observed_space(
    env: gymnasium.Env, state_parts: Sequence[str] | None, *, categorical: bool
) -> gymnasium.Space:
    """Return the space without the text that no agent reads, and with codes declared as such."""
    space, is_minigrid = env.observation_space, minigrid.is_minigrid(env)
    has_mission = (
        isinstance(space, spaces.Dict)
        and "mission" in space.spaces
        and not is_supported(space["mission"])
    )
    is_as_published = is_minigrid and has_mission and not state_parts
    if is_as_published:
        assert isinstance(space, spaces.Dict)
        state_parts = [name for name in space if is_supported(space[name])]
    space = _supported_part(space, state_parts)
    if not (categorical or is_as_published) or not minigrid.shows_codes(layers(env)):
        return space
    parts = leaf_spaces(space)
    codes = list(map(minigrid.grid_space if is_minigrid else _as_codes, parts))
    require(
        not categorical
        or any(isinstance(x, spaces.Discrete | spaces.MultiDiscrete) for x in codes),
        f"env.categorical needs a Box of whole numbers in the observation, which is {space}.",
    )
    return nest_spaces(space, codes)


def _as_codes(space: gymnasium.Space) -> gymnasium.Space:
    if not (isinstance(space, spaces.Box) and space.dtype.kind in "iu"):
        return space
    counts = space.high.astype(float) - space.low + 1
    require(
        counts.sum() <= _MOST_CODES,
        f"With env.categorical, {space} has {counts.sum():.0f} codes in all, which is too many. "
        "Give the Box the bounds of its codes.",
    )
    return spaces.MultiDiscrete(counts.astype(np.int32), np.int32, start=space.low.astype(np.int32))


def _supported_part(space: gymnasium.Space, state_parts: Sequence[str] | None) -> gymnasium.Space:
    """Drop the entries of a Dict that are not arrays, such as text, if the agent needs none."""
    if not isinstance(space, spaces.Dict) or is_supported(space):
        return space
    supported = {name: part for name, part in space.items() if is_supported(part)}
    for name in state_parts or space:
        require(
            name in supported or name not in space.spaces,
            f"The observation's entry {name!r} has a space that is not supported. Leave it out, "
            f"with --agent.state_parts '[{', '.join(map(str, supported))}]' if the agent has that "
            "setting, or else with gymnasium.wrappers.FilterObservation in a factory.",
        )
    return spaces.Dict(list(supported.items()))
