"""Add each loss to `planet` on two control tasks, and draw its return and its open-loop error.

    python experiments/losses.py --seeds 91 92 93

Each finished seed is a line of RESULTS/losses-TASK-ARM.jsonl, and is not run again. With no seeds,
this only draws the stored results.

All models are scored on the same episodes, which `sac` played while it learned the task. From each
filtered state a model imagines the next recorded actions, and predicts the observation. The error
is the mean square of its entries' errors, each in units of that entry's standard deviation.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from learning import HERE, measure, read_results, store_result
from matplotlib.figure import Figure
from suite import experiment

import jaxrl_hier
from jaxrl_hier.core import Step

STEPS, HORIZONS = 50_000, (1, 3, 10)
TASKS = ("cheetah-run", "walker-walk-hidden")
_CPC = {"scale": 30, "actions": "auto", "context": "features", "action_hidden": [32]}
ARMS = {
    "kl": ("KL alone", {}),
    "overshooting": ("Overshooting", {"agent.objectives.overshooting.distance": 3}),
    "cpc": ("CPC", {"agent.objectives.cpc": _CPC}),
    "ranking": ("Ranking", {"agent.objectives.ranking": {"scale": 30, "window": 8}}),
    "ensemble": ("Ensemble", {"agent.model.members": 3}),
}


def recorded_episodes(run: jaxrl_hier.LoadedRun, folder: Path) -> Step:
    """Return `[T, episodes, ...]`, from a `sac` that sees the whole state of the run's task."""
    env = run.config.env
    if not (folder / "config.yaml").exists():
        settings = {"env.action_repeat": env.action_repeat, "eval.every": 0, "eval.episodes": 0}
        jaxrl_hier.train("sac", folder, env=env.id, steps=STEPS, seed=0, settings=settings)
    teacher = jaxrl_hier.load_run(folder)
    steps = teacher.agent.replay_steps(teacher.state)
    starts = np.flatnonzero(steps.first)
    lengths = np.diff(starts)
    rows = np.arange(lengths.max())[:, None] + starts[:-1][lengths == lengths.max()]
    return jax.tree.map(lambda x: x[rows], steps)


def open_loop_errors(run: jaxrl_hier.LoadedRun, episodes: Step) -> dict[int, float]:
    """Return the error after each of `HORIZONS` decisions. An ensemble's is its first member's."""
    agent, learner, longest = run.agent, run.state, max(HORIZONS)
    starts = np.arange(longest, len(episodes.reward) - longest, 5)
    states = agent.filter(learner, episodes.obs, episodes.action[:-1])
    later = starts + np.arange(longest)[:, None]
    start = jax.tree.map(lambda x: x[starts], states)
    predicted = agent.decode(learner, agent.imagine(learner, start, episodes.action[later]))
    true = agent.preprocessor.normalizer.split(episodes.next_obs)["vector"]
    errors = (predicted["vector"] - true[later]) ** 2 / true.var((0, 1))
    return {horizon: round(float(errors[horizon - 1].mean()), 4) for horizon in HORIZONS}


def run_arm(task: str, arm: str, seed: int, runs: Path) -> dict:
    folder = runs / f"{task}-{arm}" / str(seed)
    result = measure(experiment("planet", task) | {"steps": STEPS} | ARMS[arm][1], seed, folder)
    (config,) = folder.rglob("config.yaml")
    run = jaxrl_hier.load_run(config.parent)
    episodes = recorded_episodes(run, runs / f"{task}-episodes")
    return result | {"open_loop_error": open_loop_errors(run, episodes)}


def draw(results: dict[str, dict[str, list[dict]]], path: Path) -> None:
    """Draw each seed as a dot, and their mean as a line."""
    panels = {
        "return": lambda row: row["return_mean"],
        "error 3 decisions ahead": lambda row: row["open_loop_error"]["3"],
        "error 10 decisions ahead": lambda row: row["open_loop_error"]["10"],
        "CPU minutes": lambda row: row["cpu_seconds"] / 60,
    }
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    grid = figure.subplots(len(results), len(panels), sharey=True, squeeze=False)
    for line, (task, arms) in zip(grid, results.items(), strict=True):
        line[0].set_ylabel(task)
        for axes, (title, read) in zip(line, panels.items(), strict=True):
            for i, rows in enumerate(arms.values()):
                values = [*map(read, rows)]
                axes.plot(values, [i] * len(values), f"C{i}o", alpha=0.6)
                axes.plot(np.mean(values), i, f"C{i}|", markersize=16, markeredgewidth=2)
            axes.set(xlabel=title, xlim=(0, 1.05 * axes.get_xlim()[1]))
            axes.spines[["top", "right"]].set_visible(False)
    grid[0, 0].set_yticks(range(len(ARMS)), [words for words, _ in ARMS.values()])
    grid[0, 0].set_ylim(len(ARMS) - 0.5, -0.5)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, nargs="*", default=[91, 92, 93])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--runs", type=Path, default=Path("runs/losses"), help="for run folders")
    parser.add_argument("--results", type=Path, default=HERE / "results", help="for the scores")
    parser.add_argument("--figure", type=Path, default=Path("runs/losses/losses.png"))
    options = parser.parse_args()

    def file(task: str, arm: str) -> Path:
        return options.results / f"losses-{task}-{arm}.jsonl"

    for seed in options.seeds:
        for task in options.tasks:
            for arm in options.arms:
                if seed not in read_results(file(task, arm)):
                    store_result(file(task, arm), run_arm(task, arm, seed, options.runs))

    results = {x: {arm: [*read_results(file(x, arm)).values()] for arm in ARMS} for x in TASKS}
    if all(all(arms.values()) for arms in results.values()):
        options.figure.parent.mkdir(parents=True, exist_ok=True)
        draw(results, options.figure)
        print(f"The figure is in {options.figure}.")


if __name__ == "__main__":
    main()
