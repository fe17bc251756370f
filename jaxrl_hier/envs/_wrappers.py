"""Gymnasium wrappers: holding an action, and seeing only pixels."""

import copy
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from jaxrl_hier._errors import require
from jaxrl_hier.core._images import frames_shape, is_image


class ActionRepeat(gymnasium.Wrapper):
    """Holds each action for `repeat` steps, or to the episode's end, and sums the rewards."""

    def __init__(self, env: gymnasium.Env, repeat: int) -> None:
        super().__init__(env)
        self._repeat = repeat

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total: Any = 0.0
        for _ in range(self._repeat):
            obs, reward, terminated, truncated, info = self.env.step(copy.deepcopy(action))
            total = total + reward
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


class Pixels(gymnasium.ObservationWrapper):
    """Observes uint8 frames of `side` by `side`.

    They are the environment's own observations, resized, if those are images. Otherwise they are
    rendered, which needs the mode "rgb_array".
    """

    def __init__(self, env: gymnasium.Env, side: int) -> None:
        super().__init__(env)
        self._side, self._own = side, is_image(env.observation_space)
        require(
            self._own or env.render_mode == "rgb_array",
            "Pixels needs an environment made with render_mode='rgb_array'.",
        )
        count, _, _, channels = frames_shape(env.observation_space) if self._own else (1, 0, 0, 3)
        shape = (side, side, channels) if count == 1 else (count, side, side, channels)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        if self._own:
            frames = np.reshape(observation, frames_shape(self.env.observation_space))
        else:
            frames = np.asarray(self.env.render(), np.uint8)[None, ..., :3]
        size = (self._side, self._side)
        planes = [
            [Image.fromarray(plane).resize(size, Image.Resampling.BOX) for plane in frame]
            for frame in np.moveaxis(frames, -1, 1)
        ]
        return np.moveaxis(np.array(planes), 1, -1).reshape(self.observation_space.shape or ())
