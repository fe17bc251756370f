"""Run presets on eight DeepMind Control tasks, and draw them beside the published figures.

    python experiments/suite.py sac value-plan --seeds 81 82
    python experiments/suite.py planet --tasks walker-walk-hidden cup-catch-hidden

Each finished seed is a line of RESULTS/PRESET-TASK.jsonl, and is not run again. A stopped run
resumes, but its time is then short. So name new folders after you change a preset. With no seeds,
nothing is trained, and this draws the stored results:

    python experiments/suite.py sac --seeds --results experiments/results
"""

import argparse
from pathlib import Path

import numpy as np
from learning import measure, read_results, store_result
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxrl_hier

STEPS, EPISODES = 100_000, 10
TASKS = {
    "cartpole-swingup": "cartpole-swingup",
    "cheetah-run": "cheetah-run",
    "walker-walk": "walker-walk",
    "finger-spin": "finger-spin",
    "reacher-hard": "reacher-hard",
    "cup-catch": "ball_in_cup-catch",
    "hopper-stand": "hopper-stand",
    "quadruped-walk": "quadruped-walk",
}
POSITIONS = {
    "cartpole-swingup": ["position"],
    "cheetah-run": ["position"],
    "walker-walk": ["orientations", "height"],
    "cup-catch": ["position"],
}
HIDDEN = [f"{task}-hidden" for task in POSITIONS]
"""In these tasks the agent sees those entries alone, and no velocity."""
PUBLISHED = {
    "BRO": ("^", [872, 531, 963, 979, 889, 977, 862, 810]),
    "SimbaV2": ("s", [861, 642, 962, 727, 919, 965, 229, 804]),
    "TD-MPC2": ("D", [839, 519, 962, 948, 414, 981, 28, 487]),
    "Plain SAC": ("v", [835, 310, 708, 762, 161, 958, 2, 55]),
}
"""Each has a marker, and its mean returns at 100,000 steps, in the order of `TASKS`."""


def experiment(preset: str, task: str) -> dict:
    """Return what `measure` takes."""
    whole = task.removesuffix("-hidden")
    settings = {"preset": preset, "env": f"dm_control/{TASKS[whole]}-v0", "steps": STEPS}
    settings |= {"eval.every": 0, "eval.episodes": 1, "episodes": EPISODES, "log_every": 5_000}
    return settings | ({"agent.state_parts": POSITIONS[whole]} if task in HIDDEN else {})


def run(preset: str, task: str, seed: int, runs: Path) -> dict:
    result = measure(experiment(preset, task), seed, runs)
    (config,) = runs.rglob("config.yaml")
    loaded = jaxrl_hier.load_run(config.parent)
    agent = loaded.agent
    if not (isinstance(agent, jaxrl_hier.agents.ValuePlan) or getattr(agent, "prior", None)):
        return result
    settings = {"agent.planner.iterations": 0}
    with jaxrl_hier.Training(preset, config=config, settings=settings) as training:
        training.state = loaded.state
        return result | {"actor_alone": training.evaluate(episodes=EPISODES)["return_mean"]}


def curves(rows: list[dict]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return steps `[T]`, the training returns `[seeds, T]` there, and the scores `[seeds]`."""
    steps = np.linspace(0, STEPS, 21)[1:]
    logged = [row["training_curve"] for row in rows]
    returns = [np.interp(steps, [*map(int, x)], [*x.values()]) for x in logged]
    return steps, np.array(returns), np.array([row["return_mean"] for row in rows])


def interval(tasks: list[np.ndarray]) -> np.ndarray:
    """Return a 95% interval of the mean of `[seeds, ...]`, by resampling each task's seeds.

    For one task with two seeds, that is just their range.
    """
    random = np.random.default_rng(0)
    draws = [x[random.integers(len(x), size=(2000, len(x)))].mean(1) for x in tasks]
    return np.percentile(np.mean(draws, 0), [2.5, 97.5], axis=0)


def draw_panel(axes: Axes, results: dict[str, dict[str, list[dict]]], tasks: list[str]) -> None:
    """Draw the mean over some tasks."""
    for i, (preset, by_task) in enumerate(results.items()):
        (steps, *_), returns, scores = zip(*(curves(by_task[x]) for x in tasks), strict=True)
        axes.plot(steps, np.mean([x.mean(0) for x in returns], 0), f"C{i}", label=preset)
        axes.fill_between(steps, *interval([*returns]), color=f"C{i}", alpha=0.2, linewidth=0)
        axes.plot([1.04 * STEPS] * 2, interval([*scores]), f"C{i}")
        axes.plot(1.04 * STEPS, np.mean([x.mean() for x in scores]), f"C{i}o")
    for i, (name, (marker, returns)) in enumerate(PUBLISHED.items()):
        mean = np.mean([returns[[*TASKS].index(task)] for task in tasks])
        axes.plot((1.1 + 0.03 * i) * STEPS, mean, marker, color="0.4", markersize=5, label=name)
    axes.set(ylim=(-20, 1020), xticks=[0, STEPS // 2, STEPS])
    axes.spines[["top", "right"]].set_visible(False)


def draw(results: dict[str, dict[str, list[dict]]], path: Path) -> None:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    panels = {task: [task] for task in TASKS} | {"mean": [*TASKS]}
    grid = figure.subplots(3, 3, sharex=True, sharey=True)
    for axes, (title, tasks) in zip(grid.flat, panels.items(), strict=True):
        axes.set_title(title)
        draw_panel(axes, results, tasks)
    handles = grid[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=8, frameon=False)
    figure.supxlabel("steps (lines: training episodes; marks: last policies, acting greedily)")
    figure.supylabel("return")
    figure.savefig(path, dpi=90)


def summarise(preset: str, by_task: dict[str, list[dict]]) -> None:
    for task, rows in by_task.items():
        shown = [
            f"{name} {[round(row[name]) for row in rows]}"
            for name in ("return_mean", "actor_alone", "cpu_seconds")
            if rows and all(name in row for row in rows)
        ]
        print(f"{preset} on {task}: {', '.join(shown) or 'not run, so there is no mean or figure'}")
    if all(by_task.values()):
        means = [np.mean([row["return_mean"] for row in rows]) for rows in by_task.values()]
        print(f"{preset} has a mean of {np.mean(means):.0f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="*", default=[81, 82])
    parser.add_argument("--tasks", nargs="+", choices=[*TASKS, *HIDDEN], default=TASKS)
    parser.add_argument("--runs", type=Path, default=Path("runs/suite"), help="for run folders")
    parser.add_argument("--results", type=Path, default=Path("runs/suite"), help="for the scores")
    parser.add_argument("--figure", type=Path, default=Path("runs/suite/suite.png"))
    options = parser.parse_args()
    for folder in (options.results, options.figure.parent):
        folder.mkdir(parents=True, exist_ok=True)

    def file(preset: str, task: str) -> Path:
        return options.results / f"{preset}-{task}.jsonl"

    for preset in options.presets:
        for seed in options.seeds:
            for task in options.tasks:
                if seed not in read_results(file(preset, task)):
                    runs = options.runs / f"{preset}-{task}" / str(seed)
                    store_result(file(preset, task), run(preset, task, seed, runs))

    results = {
        preset: {task: [*read_results(file(preset, task)).values()] for task in TASKS}
        for preset in options.presets
    }
    complete = {preset: by_task for preset, by_task in results.items() if all(by_task.values())}
    for preset, by_task in results.items():
        summarise(preset, by_task)
    if complete:
        draw(complete, options.figure)
        print(f"The curves are in {options.figure}.")


if __name__ == "__main__":
    main()
