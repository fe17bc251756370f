"""Long-horizon reinforcement learning in JAX.

Importing the package registers its environments with Gymnasium. JAX and the subpackages load on
first use.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

import gymnasium

from jaxrl_hier._errors import NonFiniteError, UsageError, WorkerError

if TYPE_CHECKING:
    from jaxrl_hier.run import (
        LiveRun,
        LoadedRun,
        Model,
        Policy,
        Training,
        audit,
        check_agent,
        check_env,
        evaluate,
        export,
        fit,
        load_model,
        load_policy,
        load_run,
        presets,
        report,
        sweep,
        train,
    )

__version__ = "0.2.0"
__all__ = [
    "LiveRun",
    "LoadedRun",
    "Model",
    "NonFiniteError",
    "Policy",
    "Training",
    "UsageError",
    "WorkerError",
    "audit",
    "check_agent",
    "check_env",
    "evaluate",
    "export",
    "fit",
    "load_model",
    "load_policy",
    "load_run",
    "presets",
    "report",
    "sweep",
    "train",
]

gymnasium.register(
    "jaxrl_hier/PointMaze-v0",
    entry_point="jaxrl_hier.envs._tasks.point_maze:PointMazeEnv",
    max_episode_steps=500,
)
gymnasium.register(
    "jaxrl_hier/Push-v0", entry_point="jaxrl_hier.envs._tasks.push:PushEnv", max_episode_steps=50
)
gymnasium.register(
    "jaxrl_hier/PixelPendulum-v0",
    entry_point="jaxrl_hier.envs._tasks.pixel_pendulum:PixelPendulumEnv",
    max_episode_steps=200,
)
gymnasium.register(
    "jaxrl_hier/Intersection-v0",
    entry_point="jaxrl_hier.envs._tasks.intersection:IntersectionEnv",
    max_episode_steps=60,
)
gymnasium.register(
    "jaxrl_hier/OpenLake-v0",
    entry_point="gymnasium.envs.toy_text:FrozenLakeEnv",
    kwargs={"desc": ["S" + "F" * 11, *["F" * 12] * 10, "F" * 11 + "G"], "is_slippery": False},
    max_episode_steps=26,
)
for _task in ("Maze", "Push", "Fall"):
    gymnasium.register(
        f"jaxrl_hier/Ant{_task}-v0",
        entry_point="jaxrl_hier.envs._tasks.ant_maze:AntMazeEnv",
        kwargs={"task": _task.lower()},
        max_episode_steps=500,
    )


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(importlib.import_module("jaxrl_hier.run"), name)
    if any(x.ispkg and x.name == name for x in pkgutil.iter_modules(__path__)):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
