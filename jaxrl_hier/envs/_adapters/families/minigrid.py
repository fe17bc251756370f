"""MiniGrid, whose observations are grids of categorical codes."""

import importlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import UsageError

_CODES = (11, 6, 4)
"""There are this many objects, colours and states. A full view's agent has four directions."""
_OTHER_IMAGES = ("RGBImgObsWrapper", "RGBImgPartialObsWrapper", "SymbolicObsWrapper")


def has_minigrid_id(env_id: str) -> bool:
    return env_id.startswith(("MiniGrid-", "BabyAI-"))


def make_minigrid(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    try:
        importlib.import_module("minigrid")
    except ModuleNotFoundError:
        raise UsageError("This needs MiniGrid. Run: pip install minigrid") from None
    return _SuccessIsReward(gymnasium.make(env_id, disable_env_checker=True, **kwargs))


def is_minigrid(env: gymnasium.Env) -> bool:
    return any(base.__name__ == "MiniGridEnv" for base in type(env.unwrapped).__mro__)


def shows_codes(layers: list[gymnasium.Env]) -> bool:
    """Tell whether a MiniGrid, given with its wrappers, is still seen as its codes."""
    return all(type(layer).__name__ not in _OTHER_IMAGES for layer in layers)


def grid_space(space: gymnasium.Space) -> gymnasium.Space:
    """Return the true space of a grid `[H, W, 3]`, which MiniGrid declares as an image."""
    if not (isinstance(space, spaces.Box) and space.shape[2:] == (3,) and space.dtype == np.uint8):
        return space
    return spaces.MultiDiscrete(np.broadcast_to(_CODES, space.shape), dtype=np.uint8)


def with_success(info: dict[str, Any], reward: Any) -> dict[str, Any]:
    """Add as `success` whether a step is rewarded, which is how MiniGrid's tasks are scored."""
    return {"success": reward > 0} | info


class _SuccessIsReward(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated, with_success(info, float(reward))
