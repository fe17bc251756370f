"""Train a peer on a task of scores.py, and report its scores until it is stopped.

    .venv/peers/bin/python experiments/bench/learning_peers.py walker "SBX's SAC" 1

The settings are those of RL Baselines3 Zoo for FetchReach, and for its MuJoCo tasks, since it has
none for DeepMind Control. There each action is held for 2 steps, as in our preset and in the
published results, and that halves a peer's work for each step.
"""

import importlib
import runpy
import sys

import gymnasium
import numpy as np
from scores import FETCH, TASKS, Task, report
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

REPEAT = 2
PEERS = {
    "SBX's SAC": ("sbx", "SAC", {"learning_starts": 10_000}),
    "SBX's CrossQ": (
        "sbx",
        "CrossQ",
        {
            "learning_starts": 5_000,
            "learning_rate": 1e-3,
            "policy_delay": 3,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}},
        },
    ),
    "Stable-Baselines3's SAC": ("stable_baselines3", "SAC", {"learning_starts": 10_000}),
    "Stable-Baselines3's SAC with HER": (
        "stable_baselines3",
        "SAC",
        {
            "learning_starts": 1_000,
            "learning_rate": 1e-3,
            "gamma": 0.95,
            "replay_buffer_class": HerReplayBuffer,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
}


class Repeat(gymnasium.Wrapper):
    """Holds each action. DeepMind Control's episodes end only after a multiple of that."""

    def step(self, action: np.ndarray) -> tuple:
        steps = [self.env.step(action) for _ in range(REPEAT)]
        obs, _, *rest = steps[-1]
        return obs, sum(reward for _, reward, *_ in steps), *rest


def make_env(task: Task) -> gymnasium.Env:
    if task.measure == "success":
        return runpy.run_path(str(FETCH))["reach"]()
    importlib.import_module("shimmy")
    env = gymnasium.make(task.env, disable_env_checker=True)
    return Repeat(gymnasium.wrappers.FlattenObservation(env))


def evaluate(model: object, env: gymnasium.Env, episodes: int) -> dict[str, float]:
    normalizer, total, successes = model.get_vec_normalize_env(), 0.0, 0.0
    for _ in range(episodes):
        (obs, _), truncated = env.reset(), False
        while not truncated:
            obs = normalizer.normalize_obs(obs) if normalizer else obs
            obs, reward, _, truncated, info = env.step(model.predict(obs, deterministic=True)[0])
            total += float(reward)
        successes += float(info.get("is_success", 0))
    return {"eval/return_mean": total / episodes, "eval/success": successes / episodes}


def main(task: Task, peer: str, seed: int) -> None:
    library, algorithm, settings = PEERS[peer]
    envs, policy, repeat = make_vec_env(lambda: make_env(task), seed=seed), "MlpPolicy", REPEAT
    if task.measure == "success":
        envs, policy, repeat = VecNormalize(envs), "MultiInputPolicy", 1
    model = getattr(importlib.import_module(library), algorithm)(
        policy, envs, seed=seed, **settings
    )
    fresh = make_env(task)
    fresh.reset(seed=seed + 1_000)
    while True:
        model.learn(task.every // repeat, reset_num_timesteps=False)
        report(None, {"step": model.num_timesteps * repeat} | evaluate(model, fresh, task.episodes))


if __name__ == "__main__":
    main(TASKS[sys.argv[1]], sys.argv[2], int(sys.argv[3]))
