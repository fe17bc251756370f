"""An environment for worker processes, which import this file by its path."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Fragile(gymnasium.Env):
    """Has episodes of random lengths. After `steps` steps it may `fail` in one of several ways."""

    observation_space = spaces.Dict(
        place=spaces.Box(-np.inf, np.inf, (2,), np.float64),
        flags=spaces.MultiBinary(3),
        kind=spaces.Discrete(3),
    )
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, fail=None, steps=0):
        self.fail, self.steps = fail, steps

    def observe(self):
        flags, kind = self.np_random.integers(2, size=3), self.np_random.integers(3)
        return {"place": self.place, "flags": flags, "kind": kind}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=2)
        return self.observe(), {}

    def step(self, action):
        self.steps -= 1
        failure = self.fail if self.steps < 0 else None
        if failure == "die":
            os._exit(9)
        if failure == "hang":
            time.sleep(600)
        if failure == "raise":
            raise KeyError("the gripper")
        self.place = self.place + action
        info = {"is_success": self.place[0] > 0, "load": self.place[1]}
        reward = "much" if failure == "misreport" else self.place.sum()
        return self.observe(), reward, self.np_random.random() < 0.3, False, info
