"""The point maze as one small grey image, with no reward."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier.envs import JaxEnv, Outcome, PointMaze

SIDE = 24


class MazeImage(JaxEnv):
    """Shows the walls, the point and its nose. The signal "cell" numbers the 12 by 12 squares."""

    max_episode_steps = 500
    observation_space = spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8)

    def __init__(self) -> None:
        self._maze = PointMaze()
        self.action_space, self._layout = self._maze.action_space, self._maze.layout
        low, high = self._layout.low[0], self._layout.high[0]
        centres = low + (high - low) * (np.arange(SIDE) + 0.5) / SIDE
        self._points = np.stack(np.meshgrid(centres, centres[::-1]), -1)

    def reset(self, key: jax.Array) -> tuple:
        state, obs = self._maze.reset(key)
        return state, self._draw(obs["observation"])

    def step(self, state: tuple, action: jax.Array, key: jax.Array) -> tuple:
        state, outcome = self._maze.step(state, action, key)
        x, y = jnp.clip(jnp.floor(state.position - self._layout.low), 0, 11)
        return state, Outcome(
            self._draw(outcome.obs["observation"]), 0.0, info={"cell": 12 * y + x}
        )

    def _draw(self, pose: jax.Array) -> jax.Array:
        def disc(centre: jax.Array, radius: float) -> jax.Array:
            return jnp.clip(
                0.5 + 2 * (radius - jnp.linalg.norm(self._points - centre, axis=-1)), 0, 1
            )

        layers = [60 * self._layout.is_wall(self._points), 160 * disc(pose[:2], 1.0)]
        layers.append(255 * disc(pose[:2] + pose[2:], 0.5))
        return jnp.array(layers).max(0).astype(jnp.uint8)[..., None]
