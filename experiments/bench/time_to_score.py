"""Time each contender from the start of its command until it reaches a task's score.

    make .venv/peers/installed
    python experiments/bench/time_to_score.py .venv/peers/bin/python --tasks reach

All tasks take about two hours of an idle machine. Each run adds a line to
experiments/results/time-to-score.jsonl. Stored runs are skipped, so delete them to measure anew.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from scores import PREFIX, SAC, TASKS, TRIALS, Task

HERE = Path(__file__).parent
FILE = HERE.parent / "results/time-to-score.jsonl"
SEEDS, TUNING_SEED, LIMIT = (111, 112, 113, 114, 115), 1, 300


def our_command(task: Task, seed: int, out: str) -> list:
    flags = {"env": task.env, "seed": seed, "steps": 10**6, "out": out}
    flags |= {"eval.every": task.every, "eval.episodes": task.episodes}
    flags["callback"] = f"{HERE / 'scores.py'}:report"
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    return [sys.executable, "-m", "jaxrl_hier", "train", task.preset, *arguments]


def race(command: list, task: Task, limit: float) -> dict:
    """Run a command until it reports the target, or for `limit` seconds. A miss has no time."""
    # Nothing is rendered, and OSMesa crashes beside PyTorch.
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "MUJOCO_GL": "disable"}
    began, curve = time.monotonic(), []
    with subprocess.Popen(command, env=uncached, stdout=subprocess.PIPE, text=True) as process:
        timer = threading.Timer(limit, process.kill)
        timer.start()
        try:
            for line in filter(lambda line: line.startswith(PREFIX), process.stdout):
                row, seconds = json.loads(line.removeprefix(PREFIX)), time.monotonic() - began
                score = row[f"eval/{task.measure}"]
                curve.append([row["step"], round(seconds, 1), round(score, 2)])
                if score >= task.target:
                    return {"seconds": round(seconds, 1), "curve": curve}
        finally:
            timer.cancel()
            process.kill()
    if time.monotonic() - began < limit:
        sys.exit(f"This ended before its time: {command}")
    return {"seconds": None, "limit": round(limit), "curve": curve}


def times(name: str, contender: str) -> dict[int, float]:
    """Return the stored seconds by seed. A miss counts as infinite."""
    rows = map(json.loads, FILE.read_text().splitlines() if FILE.exists() else [])
    own = [row for row in rows if (row["task"], row["contender"]) == (name, contender)]
    return {row["seed"]: row["seconds"] or math.inf for row in own}


def run_once(name: str, contender: str, seed: int, command: list, limit: float) -> float:
    """Return the seconds of a run, which is made unless it is stored."""
    if seed not in times(name, contender):
        result = race(command, TASKS[name], limit)
        row = {"task": name, "contender": contender, "seed": seed} | result
        with FILE.open("a") as file:
            print(json.dumps(row), file=file)
        print(name, contender, seed, result["seconds"], flush=True)
    return times(name, contender)[seed]


def trial_times(name: str, peers: str) -> dict[str, float]:
    """Time each of SBX's trials. One that takes twice the best time so far is stopped there."""
    found: dict[str, float] = {}
    for trial in TRIALS:
        limit = min([LIMIT, *(2 * x for x in found.values())])
        command = [peers, HERE / "learning_peers.py", name, str(TUNING_SEED), trial]
        found[trial] = run_once(name, f"trial: {trial}", TUNING_SEED, command, limit)
    return {trial: min(x, 2 * min(found.values()), LIMIT) for trial, x in found.items()}


def best_trial(name: str, peers: str) -> str:
    """Return the quickest trial on this task, or for an unseen one on the others together."""
    tuned = [x for x, task in TASKS.items() if task.peer == SAC and not task.is_unseen]
    tables = [trial_times(x, peers) for x in (tuned if TASKS[name].is_unseen else [name])]
    return min(TRIALS, key=lambda trial: math.prod(table[trial] for table in tables))


def measure(name: str, peers: str, seeds: list[int]) -> None:
    task = TASKS[name]
    trial = [best_trial(name, peers)] if task.peer == SAC else []
    for seed in seeds:
        with TemporaryDirectory() as out:
            run_once(name, "ours", seed, our_command(task, seed, out), LIMIT)
        command = [peers, HERE / "learning_peers.py", name, str(seed), *trial]
        run_once(name, task.peer, seed, command, LIMIT)
    if seeds:
        seconds = [[times(name, x)[seed] for seed in seeds] for x in ("ours", task.peer)]
        cells = [" / ".join(f"{x:.0f}" if x < math.inf else "never" for x in y) for y in seconds]
        ratio = statistics.median(seconds[1]) / statistics.median(seconds[0])
        print(f"| {name} | {cells[0]} | {cells[1]} | {task.peer} {trial} | {ratio:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("peers", help="the Python of the peers' environment")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, nargs="*", default=SEEDS, help="none only tunes SBX")
    options = parser.parse_args()
    for name in options.tasks:
        measure(name, options.peers, options.seeds)


if __name__ == "__main__":
    main()
