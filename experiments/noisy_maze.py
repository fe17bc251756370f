"""The point maze with its position hidden among noise, to test a learned goal space."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier.envs import PointMaze

NOISE, SIZE = 8, 12
ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(SIZE, SIZE)))[0].astype(np.float32)


class NoisyMaze(PointMaze):
    """Observes a fixed rotation of the point's 4 entries and 8 of fresh unit Gaussian noise."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.observation_space = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, (SIZE,)),
            desired_goal=self.observation_space["desired_goal"],
        )

    def reset(self, key, target=None):
        key, noise_key = jax.random.split(key)
        state, obs = super().reset(key, target)
        return state, hide(obs, noise_key)

    def step(self, state, action, key):
        key, noise_key = jax.random.split(key)
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(obs=hide(outcome.obs, noise_key))

    def locate(self, obs):
        return (obs["observation"] @ ROTATION.T)[..., :2]


def hide(obs, key):
    mixed = jnp.append(obs["observation"], jax.random.normal(key, (NOISE,))) @ ROTATION
    return {"observation": mixed, "desired_goal": obs["desired_goal"]}
