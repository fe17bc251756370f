"""Train the arms behind the tables of docs/results.md on exploration.

    python experiments/exploration.py lake|car|maze|picture [--arms NAME...]

Run it from the project's root. Each run gives a line of experiments/results/exploration-TASK.jsonl.
`picture` draws docs/visits.png from the lake's.
"""

import argparse
import json
import time
from pathlib import Path

import jax
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

import jaxrl_hier
from jaxrl_hier.core import resolve
from jaxrl_hier.envs import ToGymnasium

HERE = Path(__file__).parent
FIRST_SEED, OPEN_SQUARES, LAST_EPISODES = 21, 112, 20
MAZE = f"{HERE}/maze_image.py:MazeImage"
COMMON = {"agent.id": f"{HERE}/watched.py:WatchedPPO", "eval.every": 0, "eval.episodes": 0}
BONUSES = {
    "curiosity": {},
    "plain": {"agent.curiosity.weight": 0},
    "constant": {"agent.curiosity.bonus": "constant"},
}
FEATURES = {
    **{
        name: {"agent.curiosity.features": name}
        for name in ("random", "inverse", "vae", "vae_nonspherical", "pixels")
    },
    "own_encoder": {"agent.curiosity.own_encoder": True},
    "disagreement": {"agent.curiosity.bonus": "disagreement"},
    "random_policy": {"agent.warmup_steps": 10**9},
}
NO_TASK = {"agent.task_weight": 0, "agent.epochs": 3, "agent.width": 0.25, "env.action_repeat": 2}

# task: (settings, arms, seeds)
TASKS = {
    "lake": ({}, BONUSES, 5),
    "car": ({"env": "MountainCar-v0", "steps": 300_000}, dict([*BONUSES.items()][:2]), 5),
    "maze": ({"env": MAZE, "env.signals": ["cell"], "steps": 160_000, **NO_TASK}, FEATURES, 1),
}


def measure(task: str, arm: str, seed: int, run: Path) -> dict:
    settings, arms, _ = TASKS[task]
    jax.clear_caches()  # each run's time includes its compiling
    began = time.monotonic(), time.process_time()
    jaxrl_hier.train("ppo-curiosity", run, seed=seed, settings=COMMON | settings | arms[arm])
    result = {
        "arm": arm,
        "seed": seed,
        "seconds": round(time.monotonic() - began[0]),
        "cpu_seconds": round(time.process_time() - began[1]),
    }
    watch = jaxrl_hier.load_policy(run).params
    if task == "maze":
        in_training = round(np.count_nonzero(watch.visits) / OPEN_SQUARES, 2)
        return result | {"training_coverage": in_training, "last_coverage": last_coverage(run)}
    result["first_success"] = int(watch.first_ending) or None
    result["return_mean"] = jaxrl_hier.evaluate(run, episodes=100)["return_mean"]
    return result | ({"visits": watch.visits.tolist()} if task == "lake" else {})


def last_coverage(run: Path) -> float:
    """Return the share of squares that the last policy enters in fresh, sampled episodes."""
    env, policy, seen = (
        ToGymnasium(resolve(MAZE)()),
        jaxrl_hier.load_policy(run, greedy=False),
        set(),
    )
    for episode in range(LAST_EPISODES):
        obs, _ = env.reset(seed=episode)
        for _ in range(env.jax_env.max_episode_steps):
            obs, *_, info = env.step(policy(obs))
            seen.add(int(info["cell"]))
    return round(len(seen) / OPEN_SQUARES, 2)


def stored(task: str) -> list[dict]:
    file = HERE / f"results/exploration-{task}.jsonl"
    return [*map(json.loads, file.read_text().splitlines())] if file.exists() else []


def draw() -> None:
    figure = Figure(figsize=(8, 3.7), layout="constrained")
    titles = {"plain": "PPO", "curiosity": "PPO with curiosity"}
    for axes, (arm, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        visits = next(row["visits"] for row in stored("lake") if row["arm"] == arm)
        image = axes.imshow(np.reshape(visits, (12, 12)), norm=LogNorm(1, 2e5))
        axes.set(title=title, xticks=[], yticks=[])
        axes.text(0, 0, "S", ha="center", va="center")
        axes.text(11, 11, "G", ha="center", va="center")
    figure.colorbar(image, ax=figure.axes, label="visits in training (white: none)")
    figure.savefig(HERE.parent / "docs/visits.png", dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("task", choices=[*TASKS, "picture"])
    parser.add_argument("--arms", nargs="+", help="run only these, and keep the rest")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where run folders go")
    options = parser.parse_args()
    if (task := options.task) == "picture":
        return draw()
    _, arms, seeds = TASKS[task]
    for arm in options.arms or arms:
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            result = measure(task, arm, seed, options.runs / f"{task}-{arm}" / str(seed))
            rows = {(row["arm"], row["seed"]): row for row in (*stored(task), result)}
            lines = "".join(json.dumps(rows[key]) + "\n" for key in sorted(rows))
            (HERE / f"results/exploration-{task}.jsonl").write_text(lines)


if __name__ == "__main__":
    main()
