"""A small task with an action mask, on the host and in JAX, for each kind of action space.

A state is a number from 0 to 2, which is drawn anew at each step and seen as a one-hot vector. Each
discrete entry of the action has one value that the state forbids, except that state 2 leaves bits
free. An entry earns its index over its highest, so without the mask the highest is always best. A
continuous part costs (x - 0.5)². An episode ends after `length` steps, where nothing is legal.
"""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier.envs import JaxEnv, Outcome

WAYS = ("observation", "info", "method")
ACTIONS = {
    "discrete": spaces.Discrete(3),
    "multi": spaces.MultiDiscrete([3, 4], start=[0, 1]),
    "bits": spaces.MultiBinary(2),
    "mixed": spaces.Dict(amount=spaces.Box(-1, 1, (1,)), mode=spaces.Discrete(3)),
}
SIZES = {"discrete": [3], "multi": [3, 4], "bits": [2, 2], "mixed": [3]}
_STATES = spaces.Box(0, 1, (3,))


def legal(kind, state, xp=np):
    """The mask of each discrete entry. Entry i may not take the index (state + i) % 3."""
    return tuple(xp.arange(n) != (state + i) % 3 for i, n in enumerate(SIZES[kind]))


def indices(kind, action, xp=np):
    """The index that each discrete entry has chosen."""
    chosen = xp.ravel(xp.asarray(action["mode"] if kind == "mixed" else action))
    return chosen - np.array([0, 1]) if kind == "multi" else chosen


def is_legal(kind, state, action, xp=np):
    pairs = zip(legal(kind, state, xp), indices(kind, action, xp), strict=True)
    return xp.all(xp.array([mask[i] for mask, i in pairs]))


def best_reward(kind):
    """The mean reward of the best legal play."""
    best = [[np.flatnonzero(x)[-1] / (len(x) - 1) for x in legal(kind, s)] for s in range(3)]
    return float(np.mean(np.sum(best, 1)))


class _Rules:
    def __init__(self, way="info", kind="discrete", length=5, in_parts=False):
        self.way, self.kind, self.length, self.in_parts = way, kind, length, in_parts
        self.action_space, self.observation_space = ACTIONS[kind], _STATES
        if way == "observation":
            parts = spaces.Tuple(map(spaces.MultiBinary, SIZES[kind]))
            mask = parts if in_parts else spaces.MultiBinary(sum(SIZES[kind]))
            self.observation_space = spaces.Dict(observation=_STATES, action_mask=mask)
        if way == "method":
            self.action_masks = self._action_masks

    def _mask(self, state, time, xp):
        parts = tuple(x & (time < self.length) for x in legal(self.kind, state, xp))
        return parts if self.in_parts else xp.concatenate(parts)

    def _shown(self, state, time, xp):
        """The observation and the info."""
        obs, mask = xp.float32(xp.arange(3) == state), self._mask(state, time, xp)
        if self.way == "observation":
            return {"observation": obs, "action_mask": mask}, {}
        return obs, {"action_mask": mask} if self.way == "info" else {}

    def _reward(self, action, xp):
        reward = (indices(self.kind, action, xp) / (np.array(SIZES[self.kind]) - 1)).sum()
        return reward - (action["amount"][0] - 0.5) ** 2 if self.kind == "mixed" else reward


class Gate(_Rules, gymnasium.Env):
    """An illegal action raises."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = int(self.np_random.integers(3)), 0
        return self._shown(self.state, self.time, np)

    def step(self, action):
        if not is_legal(self.kind, self.state, action):
            raise RuntimeError(f"The action {action} is illegal in state {self.state}.")
        self.state, self.time = int(self.np_random.integers(3)), self.time + 1
        obs, info = self._shown(self.state, self.time, np)
        return obs, float(self._reward(action, np)), self.time == self.length, False, info

    def _action_masks(self):
        return self._mask(self.state, self.time, np)


class JaxGate(_Rules, JaxEnv):
    """An illegal action costs 1,000, and sets the signal "illegal"."""

    def reset(self, key):
        state = jax.random.randint(key, (), 0, 3), jnp.int32(0)
        return state, *self._shown(*state, jnp)

    def step(self, state, action, key):
        illegal = ~is_legal(self.kind, state[0], action, jnp)
        state = jax.random.randint(key, (), 0, 3), state[1] + 1
        obs, info = self._shown(*state, jnp)
        reward, info = self._reward(action, jnp) - 1000 * illegal, info | {"illegal": illegal}
        return state, Outcome(obs, reward, state[1] == self.length, info=info)

    def _action_masks(self, state):
        return self._mask(*state, jnp)
