"""Train and score the seeds behind one row of docs/results.md.

    python experiments/learning.py hiro-point-maze

Run it from the project's root. Each seed goes through the command line, as a user's would, and
gives one line of experiments/results/NAME.jsonl. A stopped run resumes, but its time is then short.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

MAZE = "--env jaxrl_hier/PointMaze-v0 --env.copies 10 --steps 500000 --eval.every 25000"
NOISY = "--env experiments/noisy_maze.py:NoisyMaze"
UMAZE = "--env gymnasium_robotics:PointMaze_UMazeDense-v3"
SWINGUP = "--env dm_control/cartpole-swingup-v0"
DISTRACTOR = "--env.kwargs.distractor true"
WHOLE_OBSERVATION = "--agent.goal_space null --agent.subgoal_range null"

# name: (arguments of `train`, seeds)
EXPERIMENTS = {
    "hiro-point-maze": ("hiro-point-maze", 5),
    "td3-point-maze": (f"td3 {MAZE} --agent.updates_per_step 0.14", 5),
    "hiro-point-maze-fun": ("hiro-point-maze --agent.relabel fun", 5),
    "hiro-point-maze-none": ("hiro-point-maze --agent.relabel none", 5),
    "td3-pendulum": ("td3 --env Pendulum-v1 --steps 20000", 3),
    "hiro-umaze": (f"hiro {UMAZE} --steps 300000", 3),
    "hiro-inverted-pendulum": ("hiro --env InvertedPendulum-v5 --steps 200000", 3),
    "hiro-repr-noisy-maze": (f"hiro-repr {NOISY}", 3),
    "hiro-noisy-maze": (f"hiro-repr {NOISY} {WHOLE_OBSERVATION}", 3),
    "hiro-ant-maze": ("hiro-ant-maze --env.kwargs.threads 1", 2),
    "ppo-cartpole": ("ppo", 3),
    "ppo-pendulum": ("ppo --env Pendulum-v1 --steps 300000", 3),
    "planet-pendulum": ("planet --env Pendulum-v1 --steps 6000", 3),
    "planet-cartpole": ("planet --env CartPole-v1 --steps 10000", 3),
    "planet-swingup": (f"planet {SWINGUP} --steps 50000", 3),
    "planet-cheetah": ("planet --env dm_control/cheetah-run-v0 --steps 100000", 3),
    "planet-pixel-pendulum": ("planet-pixels", 3),
    "planet-pixel-swingup": (f"planet-pixels {SWINGUP} --steps 100000", 1),
    "planet-ranking": ("planet-ranking", 3),
    "planet-ensemble": ("planet-ensemble", 3),
    "planet-cpc": ("planet-cpc", 3),
    "planet-cpc-distractor": (f"planet-cpc {DISTRACTOR}", 1),
    "planet-pixels-distractor": (f"planet-pixels {DISTRACTOR}", 1),
    "planet-driving": ("planet-driving", 3),
    "cem-simulator": (f"cem-simulator {SWINGUP} --eval.episodes 0", 1),
}
FIRST_SEED, FIRST_PLANET_SEED = 21, 31
COMMAND = [sys.executable, "-m", "jaxrl_hier"]


def episode_count(arguments: str) -> int:
    """Planners are slow, so they play few episodes, and fewest where those are long and alike."""
    if "planet" not in arguments:
        return 3 if "cem-simulator" in arguments else 100
    return 10 if "dm_control" in arguments or "CartPole" in arguments else 30


def measure(arguments: str, seed: int, run: Path, episodes: int) -> dict:
    began = time.monotonic()
    train = [*COMMAND, "train", *arguments.split(), "--seed", str(seed), "--out", str(run)]
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, train[0], train), 0)
    if status:
        sys.exit(f"Training failed in {run}.")
    seconds = time.monotonic() - began
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    score = subprocess.check_output([*COMMAND, "eval", run, f"--episodes={episodes}", "--json"])
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {
        "train": arguments,
        "seed": seed,
        **json.loads(score),
        "seconds": round(seconds),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime),
        "peak_gb": round(peak_bytes / 1e9, 2),
        "jax": json.loads((run / "run.json").read_text())["versions"]["jax"],
        **curves(list(rows)),
    }


def curves(rows: list[dict]) -> dict:
    """Return the greedy score against steps. A run scored only once adds training's."""
    greedy = {
        row["step"]: round(row.get("eval/success", row["eval/return_mean"]), 2)
        for row in rows
        if "eval/return_mean" in row
    }
    training = {row["step"]: round(row["train/return"]) for row in rows if "train/return" in row}
    return {"curve": greedy} | ({"training_curve": training} if len(greedy) == 1 else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("name", choices=EXPERIMENTS)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where run folders go")
    parser.add_argument("--seeds", type=int, nargs="+", help="run only these, and keep the rest")
    options = parser.parse_args()
    arguments, seeds = EXPERIMENTS[options.name]
    episodes = episode_count(arguments)
    file = Path(__file__).parent / f"results/{options.name}.jsonl"
    first = FIRST_PLANET_SEED if "planet" in arguments else FIRST_SEED
    for seed in options.seeds or range(first, first + seeds):
        result = measure(arguments, seed, options.runs / options.name / str(seed), episodes)
        print(json.dumps(result), flush=True)
        stored = map(json.loads, file.read_text().splitlines() if file.exists() else [])
        rows = {row["seed"]: row for row in (*stored, result)}
        file.write_text("".join(json.dumps(rows[seed]) + "\n" for seed in sorted(rows)))


if __name__ == "__main__":
    main()
