"""Train and score the seeds behind one row of docs/results.md, as learning.yaml sets them out.

    python experiments/learning.py hiro-point-maze

Run it from the project's root. Each seed is a sweep of its own, so that its time and memory can be
taken, and gives one line of experiments/results/NAME.jsonl. A stopped run resumes, but its time is
then short.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ruamel.yaml import YAML

import jaxrl_hier

HERE = Path(__file__).parent


def measure(experiment: dict, seed: int, out: Path) -> dict:
    settings = {key: x for key, x in experiment.items() if key not in ("seeds", "episodes")}
    began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    ((run, failure),) = jaxrl_hier.sweep(settings | {"seeds": [seed]}, out, progress=False).items()
    if failure:
        sys.exit(failure)
    seconds, usage = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)

    score = [sys.executable, "-m", "jaxrl_hier", "eval", run, "--json", "--episodes"]
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {
        "train": settings,
        "seed": seed,
        **json.loads(subprocess.check_output([*score, str(experiment["episodes"])])),
        "seconds": round(seconds),
        "cpu_seconds": round(sum(usage[:2]) - sum(before[:2])),
        "peak_gb": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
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


def read_lines(file: Path) -> list[dict]:
    return [*map(json.loads, file.read_text().splitlines() if file.exists() else [])]


def read_results(file: Path) -> dict[int, dict]:
    """Return the stored results by seed."""
    return {row["seed"]: row for row in read_lines(file)}


def store_result(file: Path, result: dict) -> None:
    print(json.dumps(result), flush=True)
    rows = read_results(file) | {result["seed"]: result}
    file.write_text("".join(json.dumps(rows[seed]) + "\n" for seed in sorted(rows)))


def run_new_seeds(file: Path, seeds: list[int], run: Callable[[int], dict]) -> None:
    """Store the result of each seed that the file lacks."""
    for seed in sorted(set(seeds) - read_results(file).keys()):
        store_result(file, run(seed))


def main() -> None:
    experiments = YAML(typ="safe", pure=True).load(HERE / "learning.yaml")
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("name", choices=experiments)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where run folders go")
    parser.add_argument("--seeds", type=int, nargs="+", help="run only these, and keep the rest")
    options = parser.parse_args()
    experiment, file = experiments[options.name], HERE / f"results/{options.name}.jsonl"
    for seed in options.seeds or experiment["seeds"]:
        store_result(file, measure(experiment, seed, options.runs / options.name / str(seed)))


if __name__ == "__main__":
    main()
