"""Try other planners and models against runs of learning.py, for docs/results.md.

    python experiments/trained_planners.py driving runs/planet-driving/*/*/seed-*/
    python experiments/trained_planners.py budget runs/planet-cheetah/31/planet/seed-31
    python experiments/trained_planners.py audit runs/planet-cpc/93/planet-cpc/seed-93

Each writes experiments/results/NAME.json.
"""

import argparse
import itertools
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure
from ruamel.yaml import YAML

import jaxrl_hier

CONFIGS = YAML(typ="safe", pure=True)


def untrained(run: Path, out: Path, seed: int = 0) -> Path:
    """Return the same run, stopped before its first update."""
    settings = {"agent.warmup_steps": 10**6, "eval.episodes": 0}
    config = run / "config.yaml"
    return jaxrl_hier.train(
        "planet-search", out, config=config, seed=seed, steps=400, settings=settings
    )


def score(run: Path, **sections: dict) -> dict:
    """Evaluate a run's model with other settings in some sections of its agent."""
    source = {"config": run / "config.yaml", "init_from": run, "settings": {"agent": sections}}
    with jaxrl_hier.Training("planet-search", **source) as training:
        return training.evaluate(episodes=10)


def driving(runs: list[Path], scratch: Path) -> dict:
    """Score other plan objectives than the preset's on each model, and on an untrained one."""
    models = {run.name: run for run in runs} | {"untrained": untrained(runs[0], scratch / "new")}
    result = {}
    planners = {
        "head": {"driving": {"reward": "head"}},
        "free detours": {"driving": {"detour": 0}},
        "command": {"driving": {"scale": 0}, "command": {"scale": 1}},
    }
    for (planner, terms), (name, run) in itertools.product(planners.items(), models.items()):
        result[f"{planner}, {name}"] = score(run, plan_objectives=terms)["success_by_target"]
    return result


def budget(runs: list[Path], scratch: Path) -> dict:
    """Score plain CEM and iCEM with a warm start, by the model steps that a decision takes."""
    (run,), figure = runs, Figure(figsize=(5, 3.2), layout="constrained")
    plain = {"warm_start": False, "kept_elites": 0, "noise_color": 0, "initial_std": 1}
    result: dict[str, dict] = {"plain CEM": {}, "warm start and iCEM": {}}
    axes = figure.add_subplot(xscale="log", xlabel="model steps a decision", ylabel="return")
    for (name, curve), own in zip(result.items(), (plain, {}), strict=True):
        for candidates, iterations in ((32, 2), (64, 3), (144, 4), (288, 6)):
            elites = candidates // 8
            sizes = {"horizon": 8, "candidates": candidates, "elites": elites}
            planner = sizes | own | {"iterations": iterations}
            scores = score(run, planner=planner)
            curve[8 * candidates * iterations] = [
                round(scores[f"return_{x}"]) for x in ("mean", "std")
            ]
        means, spreads = zip(*curve.values(), strict=True)
        axes.errorbar(list(curve), means, spreads, marker="o", capsize=3, label=name)
    axes.legend()
    figure.savefig(Path(__file__).parents[1] / "docs/planning_budget.png", dpi=110)
    return result


def audit(runs: list[Path], scratch: Path) -> dict:
    """Audit the true simulator, and a trained model with untrained ones as its rivals."""
    (run,) = runs
    env = CONFIGS.load(run / "config.yaml")["env"]["id"]
    true = jaxrl_hier.train("cem-simulator", scratch / "true", env=env)
    rivals = (untrained(run, scratch / f"new-{seed}", seed) for seed in range(8))
    audits = [jaxrl_hier.audit(run, rival=rival) for rival in rivals]
    exact = jaxrl_hier.audit(true)["model"]
    return {"true": exact, "trained": audits[0]["model"], "untrained": [x["rival"] for x in audits]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("name", choices=["driving", "budget", "audit"])
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        result = json.dumps(globals()[options.name](options.runs, Path(scratch)))
    (Path(__file__).parent / f"results/{options.name}.json").write_text(result + "\n")
    print(result)
