"""OGBench's mazes, as goal tasks."""

import contextlib
import importlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import UsageError


def is_ogbench_maze(env_id: str) -> bool:
    return bool(re.fullmatch(r"(point|ant|humanoid)maze-(medium|large|giant|teleport)-v0", env_id))


def make_ogbench_maze(env_id: str, kwargs: dict[str, Any]) -> gymnasium.Env:
    try:
        importlib.import_module("ogbench")
    except ModuleNotFoundError:
        raise UsageError("This needs OGBench. Run: pip install ogbench") from None
    env = gymnasium.make(env_id, disable_env_checker=True, **kwargs)
    maze: Any = env.unwrapped
    Path(maze.fullpath).unlink()  # Each maze writes its model to a temporary file, and leaves it.
    maze.evaluation_targets = {f"task {i}": {"task_id": i} for i in range(1, maze.num_tasks + 1)}
    return _GoalMaze(env)


class _GoalMaze(gymnasium.Wrapper):
    """Shows the position and the goal, clips actions, and keeps the test tasks out of training."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        state, point = (
            spaces.Box(-np.inf, np.inf, shape) for shape in (env.observation_space.shape, (2,))
        )
        self.observation_space = spaces.Dict(
            observation=state, achieved_goal=point, desired_goal=point
        )
        self._goal, self._bits = np.zeros(2, np.float32), np.random.PCG64()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self._bits = np.random.PCG64(seed)
            self.action_space.seed(seed)
        if not options:
            free = np.argwhere(self.get_wrapper_attr("maze_map") == 0)
            start, goal = np.random.Generator(self._bits).choice(free, 2, replace=False)
            options = {"task_info": {"init_ij": tuple(start), "goal_ij": tuple(goal)}}
        with self._own_random_numbers():
            obs, info = self.env.reset(seed=seed, options=options)
        self._goal = info["goal"][:2].astype(np.float32)
        return self._observed(obs), info

    def step(self, action: Any) -> Any:
        with self._own_random_numbers():
            obs, *rest = self.env.step(np.clip(action, -1, 1))
        return self._observed(obs), *rest

    def _observed(self, obs: np.ndarray) -> dict[str, Any]:
        obs = obs.astype(np.float32)
        return {"observation": obs, "achieved_goal": obs[:2], "desired_goal": self._goal}

    @contextlib.contextmanager
    def _own_random_numbers(self) -> Iterator[None]:
        """The mazes draw from NumPy's global generator."""
        random: Any = np.random
        users = random.get_bit_generator()
        random.set_bit_generator(self._bits)
        try:
            yield
        finally:
            random.set_bit_generator(users)
