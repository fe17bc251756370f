"""Fit d3rlpy's TD3+BC or IQL to a log of logs.py for a given time, and score its last policy.

    python experiments/bench/offline_peers.py runs/logs/logs/hopper-medium.npz Hopper-v5 iql 90 91

It needs d3rlpy and the task's simulator, and none of this library. It prints one line of JSON.
"""

import argparse
import contextlib
import json
import sys
import time

import gymnasium
import numpy as np

REPEAT, EPISODES = 2, 10


def fitted(file: str, name: str, seconds: float, seed: int):
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    log, scalers = np.load(file), d3rlpy.preprocessing
    rows = (np.float32(log[x]) for x in ("observations", "actions", "rewards", "terminals"))
    data = d3rlpy.dataset.MDPDataset(*rows, timeouts=log["timeouts"] & ~log["terminals"])
    settings = {"observation_scaler": scalers.StandardObservationScaler()}
    config = d3rlpy.algos.TD3PlusBCConfig(**settings)
    if name == "iql":
        rewards = scalers.ReturnBasedRewardScaler(multiplier=1_000.0)
        config = d3rlpy.algos.IQLConfig(reward_scaler=rewards, **settings)
    learner, began = config.create(), time.process_time()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in learner.fitter(data, n_steps=10**9, n_steps_per_epoch=250, **quiet):
        if time.process_time() - began > seconds:
            return learner, time.process_time() - began


def episode_return(learner, env: gymnasium.Env, seed: int) -> float:
    (obs, _), total = env.reset(seed=seed), 0.0
    while True:
        action = learner.predict(np.float32(obs[None]))[0]
        for _ in range(REPEAT):
            obs, reward, terminated, truncated, _ = env.step(action)
            total += reward
            if terminated or truncated:
                return float(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("log")
    parser.add_argument("env")
    parser.add_argument("algorithm", choices=["td3+bc", "iql"])
    parser.add_argument("seconds", type=float)
    parser.add_argument("seed", type=int)
    options = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):
        learner, seconds = fitted(options.log, options.algorithm, options.seconds, options.seed)
        env = gymnasium.wrappers.FlattenObservation(gymnasium.make(options.env))
        returns = [episode_return(learner, env, 1_000 * options.seed + i) for i in range(EPISODES)]
    result = {"algorithm": options.algorithm, "env": options.env, "seed": options.seed}
    result |= {"cpu_seconds": round(seconds), "updates": learner.grad_step}
    print(json.dumps(result | {"return_mean": np.mean(returns)}))


if __name__ == "__main__":
    main()
