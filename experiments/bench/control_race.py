"""Race `planning.MPC` against other sampling controllers, on the tasks of control_tasks.py.

    taskset -c 0 python experiments/bench/control_race.py score ours car
    taskset -c 0 .venv/peers/bin/python experiments/bench/control_race.py time evosax car

`score` tunes a contender and measures its cost as the candidates double. `time` then needs an idle
machine. Both write experiments/results/control/TASK-CONTENDER.json. Score ours and evosax first.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from control_tasks import TASKS, Task
from controllers import CONTENDERS, Built

FOLDER = Path(__file__).parents[1] / "results/control"
ITERATIONS, CANDIDATES = (1, 3), [16 * 2**i for i in range(9)]
TRIALS, TUNING_CANDIDATES, TUNING_STARTS, STARTS = 15, 64, range(100, 103), range(30)
CLOSE_ENOUGH, LEVELLED, PATIENCE = 1.05, 1.01, 60


def episode(task: Task, controller: Built, seed: int) -> dict:
    """The plant is the same model, in NumPy's float64."""
    (reset, act), x = controller, np.float64(task.start(np.random.default_rng(seed)))
    states, actions, seconds = [], [], []
    reset()
    for _ in range(task.decisions):
        began = time.perf_counter()
        action = act(x)
        seconds.append(time.perf_counter() - began)
        actions.append(np.float64(action))
        states.append(x := task.step(np, x, actions[-1]))
    states, actions = np.array(states), np.array(actions)
    changes = np.diff(actions, axis=0, prepend=0)
    return {
        "cost": np.nan_to_num(task.cost(np, states, actions).sum(), nan=1e9).clip(max=1e9),
        "overlap": task.constraint(np, states).max() if task.constraint else -np.inf,
        "breaks_rate": (abs(changes) > (task.max_change or np.inf)).any(),
        "squared_change": (changes[1:] ** 2).mean(),
        "last": x,
        "seconds": seconds,
    }


def measure(name: str, task: Task, settings: dict, starts: range) -> dict:
    controller = CONTENDERS[name].build(task, **settings)
    played = [episode(task, controller, seed) for seed in starts]
    means = {x: float(np.mean([y[x] for y in played])) for x in ("cost", "squared_change")}
    collisions = sum(int(x["overlap"] > 0) for x in played)
    return {"settings": settings, "collisions": collisions} | means


def tune(name: str, task: Task, iterations: int) -> dict:
    rng, (_, ranges, defaults) = np.random.default_rng(iterations), CONTENDERS[name]

    def draw(values: list | tuple) -> object:
        if isinstance(values, list):
            return values[rng.integers(len(values))]
        return float(f"{np.exp(rng.uniform(*np.log(values))):.2g}")

    trials = [defaults, *({x: draw(y) for x, y in ranges.items()} for _ in range(TRIALS - 1))]
    sizes = {"candidates": TUNING_CANDIDATES, "iterations": iterations}
    rows = [measure(name, task, sizes | x, TUNING_STARTS) for x in trials]
    return min(rows, key=lambda row: (row["collisions"], row["cost"]))["settings"]


def stored(task: str) -> dict[str, list[dict]]:
    files = {name: FOLDER / f"{task}-{name}.json" for name in CONTENDERS}
    return {name: json.loads(x.read_text()) for name, x in files.items() if x.exists()}


def best_cost(task: str) -> float:
    return min(x["cost"] for rows in stored(task).values() for x in rows if not x["collisions"])


def is_close(row: dict, best: float) -> bool:
    return row["cost"] <= CLOSE_ENOUGH * best and not row["collisions"]


def score(name: str, task: str) -> list[dict]:
    """The candidates double until two rounds have gained under 1%, or one has taken a minute.

    A PyTorch peer is slow, so it also stops once it is close enough.
    """
    sizes = {"candidates": 128, "iterations": 8 if name == "ours" else 1}
    rows = [measure(name, TASKS[task], sizes | CONTENDERS[name].defaults, STARTS)]
    rows[0]["is_default"] = True
    for iterations in ITERATIONS:
        settings, costs = tune(name, TASKS[task], iterations), [np.inf] * 2
        for candidates in CANDIDATES:
            began = time.process_time()
            rows.append(measure(name, TASKS[task], settings | {"candidates": candidates}, STARTS))
            costs.append(np.inf if rows[-1]["collisions"] else rows[-1]["cost"])
            is_level = costs[-3] < LEVELLED * costs[-1] < np.inf
            has_arrived = name.startswith("pytorch") and is_close(rows[-1], best_cost(task))
            if is_level or has_arrived or time.process_time() - began > PATIENCE:
                break
    return rows


def timed(name: str, task: str) -> list[dict]:
    """Add the median and the 99th percentile of a decision, and the time of the very first."""

    def milliseconds(settings: dict) -> list[float]:
        controller = CONTENDERS[name].build(TASKS[task], **settings)
        first, *rest = episode(TASKS[task], controller, 0)["seconds"]
        for seed in STARTS[1:]:
            if sum(rest) < 0.3:
                rest += episode(TASKS[task], controller, seed)["seconds"][1:]
        return [round(1e3 * x, 3) for x in (*np.percentile(rest, [50, 99]), first)]

    rows, best = stored(task)[name], best_cost(task)
    for row in rows:
        row["ms"] = milliseconds(row["settings"])
        if name.startswith("pytorch") and is_close(row, best):
            row["eager_ms"] = milliseconds(row["settings"] | {"compiled": False})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("stage", choices=["score", "time"])
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("task", choices=TASKS)
    stage, name, task = vars(parser.parse_args()).values()
    rows = (score if stage == "score" else timed)(name, task)
    FOLDER.mkdir(exist_ok=True)
    lines = ",\n".join(map(json.dumps, rows))
    (FOLDER / f"{task}-{name}.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
