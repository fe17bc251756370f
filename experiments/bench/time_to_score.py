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

from scores import PREFIX, TASKS, Task

HERE = Path(__file__).parent
FILE = HERE.parent / "results/time-to-score.jsonl"
SEEDS = (71, 72, 73)
OUR_LIMIT = 1_800
PATIENCE = 5
"""A peer is stopped after this many times our median."""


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


def stored(name: str, contender: str) -> list[dict]:
    rows = map(json.loads, FILE.read_text().splitlines() if FILE.exists() else [])
    return [row for row in rows if (row["task"], row["contender"]) == (name, contender)]


def times(name: str, contender: str) -> dict[int, float]:
    """Return the stored seconds by seed. A miss counts as infinite."""
    return {row["seed"]: row["seconds"] or math.inf for row in stored(name, contender)}


def store(name: str, contender: str, seed: int, result: dict) -> None:
    with FILE.open("a") as file:
        print(json.dumps({"task": name, "contender": contender, "seed": seed} | result), file=file)
    print(name, contender, seed, result["seconds"], flush=True)


def measure(name: str, peers: str) -> None:
    task = TASKS[name]
    for seed in sorted({*SEEDS} - {*times(name, "ours")}):
        with TemporaryDirectory() as out:
            store(name, "ours", seed, race(our_command(task, seed, out), task, OUR_LIMIT))
    limit = PATIENCE * min(statistics.median(times(name, "ours").values()), OUR_LIMIT)
    for seed in SEEDS:
        for peer in task.peers:
            known = times(name, peer)
            # After two misses, the third seed cannot change the median.
            if seed not in known and [*known.values()].count(math.inf) < 2:
                command = [peers, HERE / "learning_peers.py", name, peer, str(seed)]
                store(name, peer, seed, race(command, task, limit))


def show(name: str) -> None:
    ours = statistics.median(times(name, "ours").values())
    for contender in ("ours", *TASKS[name].peers):
        seconds = times(name, contender).values()
        each = " / ".join(f"{x:.0f}" if x < math.inf else "stopped" for x in seconds)
        ratio = statistics.median(seconds) / ours
        shown = f"{ratio:.1f}" if ratio < math.inf else f"More than {PATIENCE}"
        steps = " / ".join(f"{x['curve'][-1][0]:,}" for x in stored(name, contender) if x["curve"])
        print(f"| {name} | {contender} | {each} | {steps} | {shown} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("peers", help="the Python of the peers' environment")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    options = parser.parse_args()
    for name in options.tasks:
        measure(name, options.peers)
    print("\n| Task | Contender | Seconds by seed | Steps | Median ÷ ours |\n" + "|---" * 5 + "|")
    for name in options.tasks:
        show(name)


if __name__ == "__main__":
    main()
