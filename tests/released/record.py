"""Record what later versions must keep.

    python tests/released/record.py interface   # after adding to it
    python tests/released/record.py runs        # once for each format version

Never rewrite an archive of a released format, nor a line of interface.txt.
"""

import dataclasses
import importlib
import inspect
import json
import re
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium

import jaxrl_hier
from jaxrl_hier.agents._hiro.low_level import LowLevel
from jaxrl_hier.run import _cli
from jaxrl_hier.run._config.schema import EnvConfig, EvalConfig, RunConfig
from jaxrl_hier.run._storage.folder import FORMAT_VERSION
from jaxrl_hier.run._sweeps.spec import Options

HERE = Path(__file__).parent
MARKS = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.VAR_POSITIONAL: "..."}
NOT_BUILT_BY_USERS = ("UsageError", "NonFiniteError", "WorkerError", "DistributionSpec")
ATTRIBUTES = ("Config", "max_episode_steps", "evaluation_targets")
AGENT_METHODS = [
    "Config",
    "init",
    "policy",
    "init_memory",
    "act",
    "observe",
    "record",
    "update",
    "pictures",
    "search",
    "foresee",
    "diagnose",
    "q_values",
    "curiosity_bonus",
    "replay_arrays",
    "replay_steps",
    "prepare_data",
    "measure_data",
    "values",
    "distribution",
    "filter",
    "imagine",
    "decode",
]
LOW_METHODS = ("action", "position", "q_values", "subgoal_bounds")
LEVEL = {"hidden": [4], "batch_size": 4, "capacity": 40, "updates_per_step": 0.1}
PACE = {"warmup_steps": 20, "update_every": 20}
TWO_LEVELS = PACE | {"low": LEVEL, "high": LEVEL, "period": 2}
PLANNER = {"horizon": 2, "candidates": 8, "elites": 4, "iterations": 1}
MAZE = {"id": "jaxrl_hier/PointMaze-v0", "num_envs": 2, "kwargs.targets": [[8, 0]]}
RUNS = {
    "td3": {"env": MAZE, "agent": LEVEL | PACE},
    "uvf": {"env": MAZE, "agent": LEVEL | PACE},
    "hiro-repr": {
        "env": MAZE,
        "agent": TWO_LEVELS,
        "agent.representation": {"hidden": [4], "action_hidden": [4], "batch_size": 4, "bank": 8},
    },
    "hiro-plan": {
        "env": MAZE,
        "agent": TWO_LEVELS | {"planner": PLANNER, "model.hidden": [4], "fourier_features": 2},
    },
    "ppo-curiosity": {
        "env": MAZE,
        "agent": {"hidden": [4], "rollout_steps": 10, "warmup_steps": 20},
        "agent.curiosity": {"size": 4, "hidden_size": 4},
    },
    "planet-cpc": {
        "env.action_repeat": 1,
        "agent": PACE | {"capacity": 40, "batch_size": 2, "chunk_length": 4, "planner": PLANNER},
        "agent.model": {"stochastic": 2, "belief": 4, "embedding": 4, "image_hidden": [4]},
    },
    "cem-simulator": {"steps": 1, "agent.planner": PLANNER},
}
SOFT = LEVEL | PACE | {"critic_hidden": [4]}
SEARCH = SOFT | {"planner": PLANNER | {"policy_candidates": 2}}
SEARCH |= {"model": {"hidden": [4], "batch_size": 4, "updates_per_step": 0.1}}
BONUS = {"size": 4, "hidden_size": 4}
HELD = {"steps": 120, "env": {"num_envs": 2, "action_repeat": 2, "time_limit": 7}}
ROLLOUTS = {"env.num_envs": 2, "agent": {"hidden": [4], "rollout_steps": 10, "batch_size": 10}}
MORE_RUNS = {
    "sac": HELD | {"agent": SOFT},
    "sac-her": {"steps": 60, "env.num_envs": 2, "agent": SOFT},
    "value-plan": HELD | {"agent": SEARCH, "agent.curiosity": BONUS},
    "value-plan-pixels": HELD
    | {"env.pixels": 32, "agent": SEARCH}
    | {"agent.keypoints": {"count": 2, "channels": 2, "batch_size": 2, "refreshed_per_step": 1}},
    "hiro-explore": {
        "steps": 120,
        "env": MAZE,
        "agent": PACE | {"low": LEVEL, "high.capacity": 40, "practice_steps": 40, "nodes": 16},
    },
    "ppo-explore": ROLLOUTS | {"agent.curiosity": BONUS},
    "ppo-recurrent": ROLLOUTS | {"agent.memory": 4, "agent.chunk_size": 10},
    "planet": HELD
    | {"agent": RUNS["planet-cpc"]["agent"] | {"chunk_length": 3, "updates_per_step": 0.2}}
    | {"agent.model": {"stochastic": 2, "belief": 4, "embedding": 4, "hidden": [4]}}
    | {"agent.prior": {"hidden": [4], "critic_width": 4, "batch_size": 4, "burn_in": 1}},
}
"""`format-2-more.zip` holds these, as commit 70b9005 stored them."""


def parameters(function):
    """Return names in order: `*name` is keyword-only, `...name` many, and `name=` has a default."""
    return [
        MARKS.get(x.kind, "") + x.name + "=" * (x.default is not x.empty)
        for x in inspect.signature(function).parameters.values()
        if x.name not in ("self", "parent", "args") and x.kind != x.VAR_KEYWORD
    ]


def entries(name, value):
    is_ours = getattr(value, "__module__", "").startswith("jaxrl_hier")
    is_built_by_users = is_ours and name.rpartition(".")[2] not in NOT_BUILT_BY_USERS
    yield name, parameters(value) if is_built_by_users else []
    documented = ((is_ours and inspect.getdoc(value)) or "").partition("Attributes:")[2]
    yield from ((f"{name}.{x}", []) for x in re.findall(r"^    (\w+):", documented, re.M))
    is_agent = name.startswith("jaxrl_hier.agents.") and hasattr(value, "act")
    if is_agent and value.__name__.startswith("HIRO"):
        yield from ((f"{name}.low.{x}", parameters(getattr(LowLevel, x))) for x in LOW_METHODS)
    for owner in getattr(value, "__mro__", ()):
        for key, member in vars(owner).items() if owner.__module__.startswith("jaxrl_hier") else ():
            if (key[0] == "_" and key != "__call__") or key == "setup":
                continue
            if is_agent and key not in AGENT_METHODS:
                continue
            if isinstance(member, property) or key in ATTRIBUTES:
                yield f"{name}.{key}", []
            elif inspect.isfunction(member) or isinstance(member, classmethod):
                yield f"{name}.{key}", parameters(getattr(value, key))


def interface():
    """Return every public name, flag, setting, preset and environment, with any parameters."""
    packages = [x.parent.name for x in Path(jaxrl_hier.__file__).parent.glob("*/__init__.py")]
    found = {}
    for module in [jaxrl_hier, *(importlib.import_module(f"jaxrl_hier.{x}") for x in packages)]:
        for name in module.__all__:
            found |= entries(f"{module.__name__}.{name}", getattr(module, name))
    for command in (_cli.Presets, _cli.Train, _cli.Eval, _cli.Sweep, _cli.Report, _cli.Audit):
        found[f"command {command.__name__.lower()}"] = parameters(command)
    for section in (RunConfig, EnvConfig, EvalConfig, Options):
        found |= {f"setting {section.__name__}.{x.name}": [] for x in dataclasses.fields(section)}
    found |= {f"preset {name}": [] for name in jaxrl_hier.presets()}
    return found | {f"env {x}": [] for x in gymnasium.registry if x.startswith("jaxrl_hier/")}


def recorded(file):
    lines = (line.split(":") for line in (HERE / file).read_text().splitlines())
    return {name: own.split() for name, own in lines}


def record_additions():
    """Write what is new or has changed since the release, whose own list is never edited."""
    released = recorded("interface.txt")
    changed = {name: own for name, own in interface().items() if released.get(name) != own}
    lines = (" ".join([f"{name}:", *own]) + "\n" for name, own in sorted(changed.items()))
    (HERE / "additions.txt").write_text("".join(lines))


def record_runs(runs=RUNS | MORE_RUNS, name=f"format-{FORMAT_VERSION}"):
    shared = {"steps": 40, "log_every": 20, "env.time_limit": 6, "eval.episodes": 0}
    with TemporaryDirectory() as folder:
        for preset, own in runs.items():
            run = jaxrl_hier.train(preset, Path(folder, preset), settings=shared | own)
            (run / "score.json").write_text(json.dumps(jaxrl_hier.evaluate(run, episodes=1)))
            for unread in [*run.glob("events.*"), *run.glob("*.png")]:
                unread.unlink()
            for marker in run.rglob("commit_success.txt"):  # Orbax writes the folder's path there
                marker.write_text("")
            for older in sorted(run.glob("checkpoints/*"), key=lambda x: int(x.name))[:-1]:
                shutil.rmtree(older)
        shutil.make_archive(HERE / name, "zip", folder)


if __name__ == "__main__":
    {"interface": record_additions, "runs": record_runs}[sys.argv[1]]()
