"""Print how well a linear map recovers the true position from a maze run's goal space.

    python experiments/position_r2.py runs/hiro-repr-noisy-maze/*

The map is fitted on one greedy episode to each target, and R² is the lesser of x's and y's on
another episode to each.
"""

import sys

import numpy as np
from noisy_maze import NoisyMaze

import jaxrl_hier
from jaxrl_hier.envs import ToGymnasium


def visit(policy: jaxrl_hier.Policy, seed: int) -> tuple[np.ndarray, np.ndarray]:
    maze, embedded, true = NoisyMaze(), [], []
    env = ToGymnasium(maze)
    for options in maze.evaluation_targets.values():
        obs, _ = env.reset(seed=seed, options=options)
        policy.reset()
        for _ in range(maze.max_episode_steps):
            action = policy(obs)
            embedded.append([*policy.extras["position"], 1])
            true.append(maze.locate(obs))
            obs, *_ = env.step(action)
    return np.array(embedded), np.array(true)


def main() -> None:
    for run in sys.argv[1:]:
        policy = jaxrl_hier.load_policy(run)
        weights = np.linalg.lstsq(*visit(policy, seed=0))[0]
        embedded, true = visit(policy, seed=1)
        r2 = 1 - np.mean((embedded @ weights - true) ** 2, 0) / true.var(0)
        print(f"{run}: {r2.min():.3f}")


if __name__ == "__main__":
    main()
