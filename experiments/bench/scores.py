"""The tasks on which contenders race to a score, and how each of them reports one."""

import json
from pathlib import Path
from typing import NamedTuple

FETCH, TAXI = (Path(__file__).parents[1] / name for name in ("fetch.py", "taxi.py"))
PREFIX = "score: "


class Task(NamedTuple):
    env: str
    preset: str
    peer: str
    measure: str
    target: float
    every: int
    """The greedy policy is scored after every so many simulator steps."""
    episodes: int
    is_unseen: bool = False
    """No contender was tuned on this task."""


SAC, DQN = "SBX's SAC", "SBX's DQN"
HER, MASKED_PPO = "SB3's SAC with HER", "sb3-contrib's MaskablePPO"
TASKS = {
    "walker": Task("dm_control/walker-walk-v0", "sac", SAC, "return_mean", 900, 5_000, 5),
    "cheetah": Task("dm_control/cheetah-run-v0", "sac", SAC, "return_mean", 400, 10_000, 5),
    "hopper": Task("Hopper-v5", "sac", SAC, "return_mean", 2_000, 10_000, 5),
    "fish": Task("dm_control/fish-upright-v0", "sac", SAC, "return_mean", 800, 10_000, 5, True),
    "reach": Task(f"{FETCH}:reach", "sac-her", HER, "success", 0.95, 1_000, 20),
    "cartpole": Task("CartPole-v1", "sac", DQN, "return_mean", 475, 1_000, 10),
    "lander": Task("LunarLander-v3", "sac", DQN, "return_mean", 200, 5_000, 20),
    "taxi": Task(f"{TAXI}:StrictTaxi", "ppo", MASKED_PPO, "return_mean", 7, 10_000, 100),
}

_PLAIN = {"net_arch": [128, 128]}
_OURS = {
    "learning_starts": 2_500,
    "learning_rate": 5e-4,
    "qf_learning_rate": 1e-3,
    "batch_size": 128,
    "tau": 0.025,  # SBX moves its targets after each of the two steps of the critics.
    "gamma": 0.985,
    "policy_delay": 2,
    "n_envs": 5,
    "train_freq": 10,
    "gradient_steps": 50,
    "entropy_per_action": -0.25,
    "normalize": True,
    "policy_kwargs": _PLAIN,
}
TRIALS: dict[str, dict] = {
    "ours": _OURS,
    "layer norm": _OURS | {"policy_kwargs": _PLAIN | {"layer_norm": True}},
    "one critic": _OURS | {"policy_kwargs": _PLAIN | {"layer_norm": True, "n_critics": 1}},
    "three steps": _OURS | {"n_steps": 3},
    "raw": _OURS | {"normalize": False, "entropy_per_action": -1},
    "SimBa": _OURS | {"policy": "SimbaPolicy", "policy_kwargs": {"net_arch": [64]}},
    "Zoo": {"learning_starts": 10_000},
}
"""SBX's SAC races with the best of these settings."""


def report(folder: Path | None, row: dict) -> None:
    """Print a row of metrics that holds an evaluation. For `jaxrl-hier train` it is a callback."""
    if "eval/return_mean" in row:
        print(f"\n{PREFIX}{json.dumps(row)}", flush=True)
