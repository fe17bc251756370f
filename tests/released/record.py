"""Store a tiny run of each agent, once, when a format is released.

    python tests/released/record.py

Never rewrite an archive of a released format.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import jaxrl_hier
from jaxrl_hier.run._storage.folder import FORMAT_VERSION

HERE = Path(__file__).parent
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


def record_runs():
    shared = {"steps": 40, "log_every": 20, "env.time_limit": 6, "eval.episodes": 0}
    with TemporaryDirectory() as folder:
        for preset, own in (RUNS | MORE_RUNS).items():
            run = jaxrl_hier.train(preset, Path(folder, preset), settings=shared | own)
            (run / "score.json").write_text(json.dumps(jaxrl_hier.evaluate(run, episodes=1)))
            for unread in [*run.glob("events.*"), *run.glob("*.png")]:
                unread.unlink()
            for marker in run.rglob("commit_success.txt"):  # Orbax writes the folder's path there
                marker.write_text("")
            for older in sorted(run.glob("checkpoints/*"), key=lambda x: int(x.name))[:-1]:
                shutil.rmtree(older)
        shutil.make_archive(HERE / f"format-{FORMAT_VERSION}", "zip", folder)


if __name__ == "__main__":
    record_runs()
