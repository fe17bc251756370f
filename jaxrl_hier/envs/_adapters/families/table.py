"""The families of environments that need more than `gymnasium.make`."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium

from jaxrl_hier.envs._adapters.families import atari, dm_control, minigrid, ogbench
from jaxrl_hier.envs._adapters.nested import has_class, visit


class Adapter(NamedTuple):
    """How to make the environments of one family, and how to adjust them once unwrapped."""

    has_id: Callable[[str], bool]
    make: Callable[[str, dict[str, Any]], gymnasium.Env]
    """`(id, keywords) -> environment`."""
    lift_time_limit: Callable[[Any], None] = lambda env: None
    """Removes a limit that the simulator keeps for itself. It leaves other families alone."""
    set_camera: Callable[[str, Any, int], None] = lambda env_id, env, side: None
    """`(id, environment, side)` chooses the view and the size of rendered frames."""


ADAPTERS = (
    Adapter(atari.is_atari, atari.make_atari, atari.lift_frame_limit),
    Adapter(
        dm_control.is_dm_control,
        dm_control.make_dm_control,
        dm_control.lift_time_limit,
        dm_control.set_camera,
    ),
    Adapter(minigrid.has_minigrid_id, minigrid.make_minigrid),
    Adapter(ogbench.is_ogbench_maze, ogbench.make_ogbench_maze),
)


def adapter_for(env_id: str) -> Adapter | None:
    return next((adapter for adapter in ADAPTERS if adapter.has_id(env_id)), None)


def replace_time_limits(env: gymnasium.Env | gymnasium.vector.VectorEnv, limit: int) -> None:
    """Keep the limits inside an environment or a vector's from ending an episode before this one.

    A limit that is part of the task stays, such as the one by which MiniGrid scales its rewards.
    """
    visit(env, functools.partial(_replace_time_limit, limit))


def _replace_time_limit(limit: int, layer: Any) -> None:
    if isinstance(layer, gymnasium.wrappers.TimeLimit):
        layer._max_episode_steps = limit
    elif has_class(layer, "CartPoleVectorEnv"):
        layer.max_episode_steps = limit
    for adapter in ADAPTERS:
        adapter.lift_time_limit(layer)
