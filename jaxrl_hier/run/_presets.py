"""Presets: an agent, its settings and a default environment, under one name."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    summary: str
    settings: dict[str, Any]


_MAZE = "jaxrl_hier/PointMaze-v0"

PRESETS = {
    "td3": Preset(
        "Flat TD3 for continuous actions, goal-conditioned on goal tasks (Pendulum-v1)",
        {"agent.id": "jaxrl_hier.agents:TD3", "env.id": "Pendulum-v1", "steps": 20_000},
    ),
    "uvf": Preset(
        "TD3 under a context, with your own samplers, reward and conditions (the point maze)",
        {
            "agent.id": "jaxrl_hier.agents:UVF",
            "agent.updates_per_step": 0.2,
            "env.id": _MAZE,
            "env.copies": 10,
            "steps": 200_000,
            "log_every": 5_000,
            "eval.every": 25_000,
        },
    ),
    "hiro": Preset(
        "Two-level HIRO that measures its subgoal range, for your own task (the point maze)",
        {
            "agent.id": "jaxrl_hier.agents:HIRO",
            "env.id": _MAZE,
            "env.copies": 10,
            "steps": 500_000,
            "log_every": 5_000,
            "eval.every": 25_000,
        },
    ),
    "hiro-point-maze": Preset(
        "HIRO tuned for the point maze; ends with a video that shows its subgoals",
        {
            "agent.id": "jaxrl_hier.agents:HIRO",
            "agent.subgoal_range": 10,
            "agent.low": {"actor_lr": 1e-3, "updates_per_step": 0.1},
            "agent.high": {"actor_lr": 1e-3, "discount": 0.99, "noise": 0.5},
            "env.id": _MAZE,
            "env.copies": 10,
            "steps": 500_000,
            "log_every": 5_000,
            "eval.every": 25_000,
            "video": True,
        },
    ),
}


def presets() -> dict[str, str]:
    """Return each preset's name, with a line on what it is."""
    return {name: preset.summary for name, preset in PRESETS.items()}
