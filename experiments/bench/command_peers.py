"""What a user of the peers would write in place of each command: `command_peers.py NAME SIZE`.

Each function imports only what it needs, since the whole process is timed.
"""

import importlib
import subprocess
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ENV = "Pendulum-v1"


def stable_baselines():
    """One thread is quicker for networks of this size."""
    importlib.import_module("torch").set_num_threads(1)
    return importlib.import_module("stable_baselines3")


def environments(count: int):
    return importlib.import_module("stable_baselines3.common.env_util").make_vec_env(ENV, count)


def train(steps: int, file: str = "trained.zip") -> None:
    """These are the sizes and the normalisation of the preset `ppo`."""
    library = stable_baselines()
    envs = library.common.vec_env.VecNormalize(environments(16))
    sizes = {"n_steps": 128, "batch_size": 256, "n_epochs": 8}
    library.PPO("MlpPolicy", envs, **sizes).learn(steps).save(file)


def rejax(seeds: int) -> None:
    importlib.import_module("rejax_ppo").whole_run(seeds)


def prepare(_: int) -> None:
    train(2_048, "peer.zip")


def sweep(runs: int) -> None:
    command = [sys.executable, __file__, "train", "20480"]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(subprocess.check_call, [command] * runs))


def fit(rows: int) -> None:
    import d3rlpy
    import numpy as np
    import pandas as pd

    table = pd.read_csv(f"{rows}.csv", dtype=np.float32)
    arrays = (table.filter(regex=x).to_numpy() for x in ("^x", "^u", "reward"))
    ends = np.diff(table["episode"], append=-1) != 0
    data = d3rlpy.dataset.MDPDataset(*arrays, np.zeros(rows), timeouts=ends)
    layers = d3rlpy.models.VectorEncoderFactory([128, 128])
    config = d3rlpy.algos.TD3PlusBCConfig(
        batch_size=100,
        actor_encoder_factory=layers,
        critic_encoder_factory=layers,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
    )
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    config.create().fit(data, n_steps=1_000, n_steps_per_epoch=1_000, **quiet)


def load(_: int):
    model = stable_baselines().PPO.load("peer.zip")
    model.predict(model.observation_space.sample(), deterministic=True)
    return model


def predict(count: int) -> None:
    model = load(0)
    obs = importlib.import_module("numpy").zeros((count, 3) if count > 1 else 3, "f")
    laps = timeit.repeat(lambda: model.predict(obs, deterministic=True), number=1_000, repeat=3)
    print("seconds", min(laps))


def evaluate(episodes: int) -> None:
    model = load(0)
    evaluation = importlib.import_module("stable_baselines3.common.evaluation")
    evaluation.evaluate_policy(model, environments(10), episodes)


def play(env, policy, episodes: int) -> None:
    for _ in range(episodes):
        (obs, _), is_over = env.reset(), False
        while not is_over:
            obs, _, terminated, truncated, _ = env.step(policy(obs))
            is_over = terminated or truncated


def check(episodes: int) -> None:
    env = importlib.import_module("gymnasium").make(ENV)
    importlib.import_module("stable_baselines3.common.env_checker").check_env(env)
    play(env, lambda _: env.action_space.sample(), episodes)


def export(episodes: int) -> None:
    import gymnasium
    import minari

    model, env = load(0), minari.DataCollector(gymnasium.make(ENV))
    play(env, lambda obs: model.predict(obs, deterministic=True)[0], episodes)
    env.create_dataset(f"peer{time.monotonic_ns()}/data-v0")


def report(runs: int) -> None:
    import pandas as pd
    from matplotlib.figure import Figure

    files = Path(f"seeds-{runs}").glob("*/metrics.jsonl")
    scores = pd.concat(pd.read_json(x, lines=True) for x in files).groupby("step")
    curve, figure = scores["eval/return_mean"].agg(["mean", "sem"]).dropna(), Figure()
    curve["mean"].plot(yerr=curve["sem"], ax=figure.subplots())
    figure.savefig("curve.png")


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
