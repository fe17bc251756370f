"""Try other planners and models against runs of learning.py, for docs/results.md.

    python experiments/trained_planners.py driving runs/planet-driving/*/*/seed-*/
    python experiments/trained_planners.py audit runs/planet-cpc/31/planet-cpc/seed-31

Each writes experiments/results/NAME.json.
"""

import argparse
import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from ruamel.yaml import YAML

import jaxrl_hier

CONFIGS = YAML(typ="safe", pure=True)


def untrained(run: Path, out: Path) -> Path:
    """Return the same run, stopped before its first update."""
    settings = {"agent.warmup_steps": 10**6, "eval.episodes": 0}
    return jaxrl_hier.train("planet", out, config=run / "config.yaml", steps=400, settings=settings)


def with_planner(run: Path, name: str, out: Path) -> Path:
    config = CONFIGS.load(shutil.copytree(run, out) / "config.yaml")
    config["agent"]["plan_objectives"] = {"return": {"scale": 0}, name: {"scale": 1}}
    CONFIGS.dump(config, out / "config.yaml")
    return out


def driving(runs: list[Path], scratch: Path) -> dict:
    """Score both planners on each model, and on an untrained one."""
    models = {run.name: run for run in runs} | {"untrained": untrained(runs[0], scratch / "new")}
    return {
        f"{planner}, {name}": jaxrl_hier.evaluate(
            with_planner(run, planner, scratch / planner / name), episodes=30
        )["success_by_target"]
        for planner in ("driving", "command")
        for name, run in models.items()
    }


def audit(runs: list[Path], scratch: Path) -> dict:
    """Audit the true simulator, and a trained model with an untrained one as its rival."""
    (run,) = runs
    env = CONFIGS.load(run / "config.yaml")["env"]["id"]
    true = jaxrl_hier.train("cem-simulator", scratch / "true", env=env)
    both = jaxrl_hier.audit(run, rival=untrained(run, scratch / "new"))
    exact = jaxrl_hier.audit(true)["model"]
    return {"true": exact, "trained": both["model"], "untrained": both["rival"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("name", choices=["driving", "audit"])
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        result = json.dumps(globals()[options.name](options.runs, Path(scratch)))
    (Path(__file__).parent / f"results/{options.name}.json").write_text(result + "\n")
    print(result)
