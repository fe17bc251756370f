"""The tasks on which contenders race to a score, and how each of them reports one."""

import json
from pathlib import Path
from typing import NamedTuple

FETCH = Path(__file__).parents[1] / "fetch.py"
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
TASKS = {
    "cheetah": Task("dm_control/cheetah-run-v0", "sac", _CONTROL, "return_mean", 400, 10_000, 5),
    "walker": Task("dm_control/walker-walk-v0", "sac", _CONTROL, "return_mean", 900, 5_000, 5),
    "reach": Task(f"{FETCH}:reach", "sac-her", _HINDSIGHT, "success", 0.95, 1_000, 20),
}


def report(folder: Path | None, row: dict) -> None:
    """Print a row of metrics that holds an evaluation. For `jaxrl-hier train` it is a callback."""
    if "eval/return_mean" in row:
        print(f"\n{PREFIX}{json.dumps(row)}", flush=True)
