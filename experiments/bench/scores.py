"""The tasks on which contenders race to a score, and how each of them reports one."""

import json
from pathlib import Path
from typing import NamedTuple

FETCH, TAXI = (Path(__file__).parents[1] / name for name in ("fetch.py", "taxi.py"))
PREFIX = "score: "


class Task(NamedTuple):
    env: str
    preset: str
    peers: tuple[str, ...]
    measure: str
    target: float
    every: int
    """The greedy policy is scored after every so many simulator steps."""
    episodes: int


_CONTROL = ("SBX's SAC", "SBX's CrossQ", "Stable-Baselines3's SAC")
_HINDSIGHT = ("Stable-Baselines3's SAC with HER",)
_DQN, _MASKED = ("SBX's DQN",), ("sb3-contrib's MaskablePPO",)
TASKS = {
    "cheetah": Task("dm_control/cheetah-run-v0", "sac", _CONTROL, "return_mean", 400, 10_000, 5),
    "walker": Task("dm_control/walker-walk-v0", "sac", _CONTROL, "return_mean", 900, 5_000, 5),
    "reach": Task(f"{FETCH}:reach", "sac-her", _HINDSIGHT, "success", 0.95, 1_000, 20),
    "cartpole": Task("CartPole-v1", "sac", _DQN, "return_mean", 475, 1_000, 10),
    "lander": Task("LunarLander-v3", "sac", _DQN, "return_mean", 200, 5_000, 20),
    "taxi": Task(f"{TAXI}:StrictTaxi", "ppo", _MASKED, "return_mean", 7, 10_000, 100),
}


def report(folder: Path | None, row: dict) -> None:
    """Print a row of metrics that holds an evaluation. For `jaxrl-hier train` it is a callback."""
    if "eval/return_mean" in row:
        print(f"\n{PREFIX}{json.dumps(row)}", flush=True)
