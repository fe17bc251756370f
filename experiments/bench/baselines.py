"""Stable-Baselines3 and SBX, with the sizes of ours.py."""

import importlib

import torch
from stable_baselines3.common.env_util import make_vec_env
from timing import ANT, main, report


def time_learning(model: object, steps: int, threads: int | None) -> None:
    torch.set_num_threads(threads or torch.get_num_threads())
    report(lambda: model.learn(steps, reset_num_timesteps=False), steps)


def td3(library: str, threads: int | None = None) -> None:
    model = importlib.import_module(library).TD3(
        "MlpPolicy",
        make_vec_env("Ant-v5", 10, env_kwargs=ANT),
        policy_kwargs={"net_arch": [300, 300]},
        batch_size=100,
        buffer_size=200_000,
        learning_starts=1_000,
        train_freq=10,
        gradient_steps=100,
    )
    model.learn(1_000)
    time_learning(model, 300, threads)


def ppo(library: str, threads: int | None = None) -> None:
    model = importlib.import_module(library).PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", 16),
        policy_kwargs={"net_arch": [64, 64]},
        n_steps=128,
        n_epochs=4,
        batch_size=256,
        learning_rate=1e-3,
    )
    time_learning(model, 4 * 16 * 128, threads)


if __name__ == "__main__":
    main(globals())
