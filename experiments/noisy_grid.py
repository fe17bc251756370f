"""A MiniGrid task with a television, which shows a frame of noise at the press of a switch."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from minigrid.core.actions import Actions

SWITCH = Actions.done
"""MiniGrid gives this action no effect of its own."""
SCREEN, CODES = (4, 4), 8


class Television(gymnasium.Wrapper):
    """Adds a `screen` to the observation, which has random codes after a press and is else blank.

    Without `noise` it is always blank, so that both versions of a task have the same spaces.
    """

    def __init__(self, env: gymnasium.Env, *, noise: bool) -> None:
        super().__init__(env)
        self.noise = noise
        screen = spaces.MultiDiscrete(np.full(SCREEN, CODES), np.uint8)
        self.observation_space = spaces.Dict(env.observation_space.spaces | {"screen": screen})

    def reset(self, **kwargs: Any) -> tuple[dict, dict]:
        obs, info = self.env.reset(**kwargs)
        return obs | {"screen": np.zeros(SCREEN, np.uint8)}, info

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        screen = np.zeros(SCREEN, np.uint8)
        if self.noise and action == SWITCH:
            screen = self.np_random.integers(CODES, size=SCREEN, dtype=np.uint8)
        info = info | {"success": reward > 0}
        return obs | {"screen": screen}, reward, terminated, truncated, info


def noisy_grid(task: str, *, noise: bool = True, render_mode: str | None = None) -> gymnasium.Env:
    return Television(gymnasium.make(task, render_mode=render_mode), noise=noise)
