"""Train a peer on a task of scores.py, and report its scores until it is stopped.

    .venv/peers/bin/python experiments/bench/learning_peers.py walker 1 "layer norm"

SBX's SAC takes the settings of a trial. The other peers have those of RL Baselines3 Zoo for each
task, or on Taxi their defaults. In DeepMind Control each action is held for 2 steps, as in our
preset and in the published results, and that halves a peer's work for each step.
"""

import importlib
import runpy
import sys

import gymnasium
import numpy as np
from scores import DQN, FETCH, HER, MASKED_PPO, SAC, TASKS, TAXI, TRIALS, Task, report
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

REPEAT, STEPS = 2, 1_000_000
PEERS = {
    SAC: ("sbx", "SAC", {}),
    HER: (
        "stable_baselines3",
        "SAC",
        {
            "policy": "MultiInputPolicy",
            "normalize": True,
            "learning_starts": 1_000,
            "learning_rate": 1e-3,
            "gamma": 0.95,
            "replay_buffer_class": HerReplayBuffer,
            "policy_kwargs": {"net_arch": [64, 64]},
        },
    ),
    DQN: ("sbx", "DQN", {"policy_kwargs": {"net_arch": [256, 256]}}),
    MASKED_PPO: ("sb3_contrib", "MaskablePPO", {}),
}
# The Zoo gives the length of exploration as a fraction of its own run, which is shorter than ours.
DQN_OF_TASK = {
    "CartPole-v1": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1_000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 0.16 * 50_000 / STEPS,
        "exploration_final_eps": 0.04,
    },
    "LunarLander-v3": {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": 4,
        "exploration_fraction": 0.12 * 100_000 / STEPS,
        "exploration_final_eps": 0.1,
    },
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
    if task.env.startswith(str(TAXI)):
        return runpy.run_path(str(TAXI))["StrictTaxi"]()
    if not task.env.startswith("dm_control/"):
        return gymnasium.make(task.env, disable_env_checker=True)
    importlib.import_module("shimmy")
    env = gymnasium.make(task.env, disable_env_checker=True)
    return Repeat(gymnasium.wrappers.FlattenObservation(env))


def evaluate(model: object, envs: list[gymnasium.Env]) -> dict[str, float]:
    """Play one episode in each environment, with one call of the policy for all of them."""
    normalizer, total, successes = model.get_vec_normalize_env(), 0.0, 0.0
    playing = {env: env.reset()[0] for env in envs}
    while playing:
        obs, masks = [*playing.values()], {}
        if isinstance(obs[0], dict):
            obs = {x: np.array([y[x] for y in obs]) for x in obs[0]}
        else:
            obs = np.array(obs)
        if normalizer:
            obs = normalizer.normalize_obs(obs)
        if hasattr(envs[0], "action_masks"):
            masks["action_masks"] = np.array([env.action_masks() for env in playing])
        actions, _ = model.predict(obs, deterministic=True, **masks)
        for env, action in zip([*playing], actions, strict=True):
            playing[env], reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            if terminated or truncated:
                successes += float(info.get("is_success", 0))
                del playing[env]
    return {"eval/return_mean": total / len(envs), "eval/success": successes / len(envs)}


class Scorer(BaseCallback):
    def __init__(self, task: Task, seed: int) -> None:
        super().__init__()
        self._every, self._envs = task.every, [make_env(task) for _ in range(task.episodes)]
        self._repeat = REPEAT if isinstance(self._envs[0], Repeat) else 1
        for i, env in enumerate(self._envs):
            env.reset(seed=1_000 * seed + i)

    def _on_step(self) -> bool:
        if (step := self.num_timesteps * self._repeat) % self._every == 0:
            report(None, {"step": step} | evaluate(self.model, self._envs))
        return True


def main(task: Task, seed: int, trial: str = "") -> None:
    library, algorithm, settings = PEERS[task.peer]
    settings = {"policy": "MlpPolicy"} | settings | DQN_OF_TASK.get(task.env, {})
    settings |= TRIALS[trial] if trial else {}
    envs = make_vec_env(lambda: make_env(task), settings.pop("n_envs", 1), seed=seed)
    if settings.pop("normalize", False):
        envs = VecNormalize(envs)
    if entropy := settings.pop("entropy_per_action", None):
        settings["target_entropy"] = entropy * envs.action_space.shape[0]
    model = getattr(importlib.import_module(library), algorithm)(env=envs, seed=seed, **settings)
    model.learn(STEPS, Scorer(task, seed))


if __name__ == "__main__":
    main(TASKS[sys.argv[1]], int(sys.argv[2]), *sys.argv[3:])
