"""DeepMind Control, through Shimmy."""

import importlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from jaxrl_hier._errors import UsageError


def is_dm_control(env_id: str) -> bool:
    return env_id.startswith("dm_control/")


def make_dm_control(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW warns when there is no display
            for module in ("dm_control.suite", "shimmy"):
                importlib.import_module(module)
    except ModuleNotFoundError:
        raise UsageError(
            "This needs the dmc extra. Run: pip install 'shimmy[dm-control]'"
        ) from None
    return gymnasium.make(env_id, disable_env_checker=True, **kwargs)


def set_camera(env_id: str, env: Any, side: int) -> None:
    """Render square frames from the camera that follows the body, unless the user chose a view."""
    camera = 2 if env_id.startswith("dm_control/quadruped-") else 0
    env.render_kwargs = env.render_kwargs or {"width": side, "height": side, "camera_id": camera}


def lift_time_limit(env: Any) -> None:
    """Remove the limit that a task keeps for itself: in steps in the suite, else in seconds."""
    if type(env).__name__ == "DmControlCompatibilityV0":
        inner = env._env
        while hasattr(inner, "_env"):  # dm_control has wrappers of its own
            inner = inner._env
        inner._step_limit = inner._time_limit = math.inf


def batched_reward(env_id: str) -> Callable[..., np.ndarray] | None:
    """Return a task's reward as a function of many states at once, if it is known here."""
    task = env_id.rpartition("dm_control/")[2].removesuffix("-v0")
    return _cartpole_reward if task in ("cartpole-swingup", "cartpole-balance") else None


def _cartpole_reward(qpos: np.ndarray, qvel: np.ndarray, action: np.ndarray) -> np.ndarray:
    upright = (1 + np.cos(qpos[..., 1])) / 2
    centred = (1 + 0.1 ** (qpos[..., 0] / 2) ** 2) / 2
    slow = (1 + 0.1 ** (qvel[..., 1] / 5) ** 2) / 2
    return upright * centred * slow * (1 - action[..., 0] ** 2 / 5)
