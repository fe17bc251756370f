"""The published settings of HIRO (arXiv:1805.08296 and 1810.01257), for the ant."""

from collections.abc import Sequence
from typing import Any

_TORQUE = 30
POSE_RANGE = (10, 10, 0.5, 1, 1, 1, 1, *[0.5, 0.3] * 4)
"""Subgoal ranges of x, y, the height, the quaternion, and each leg's hip and ankle."""


def paper_settings(subgoal_range: Sequence[float], subgoal_noise: float) -> dict[str, Any]:
    """Return what the three variants share."""
    return {
        "agent.id": "jaxrl_hier.agents:HIRO",
        "agent.low": _level([_TORQUE] * 8, noise=1, updates_per_step=1.0, reward_scale=1.0),
        "agent.high": _level(subgoal_range, subgoal_noise, updates_per_step=0.1, reward_scale=0.1),
        "agent.subgoal_range": list(subgoal_range),
        "agent.state_parts": ["observation"],
        "agent.normalize": False,
        "agent.normalize_rewards": False,
        "agent.reward": "distance",
        "agent.goal_scale": 1.0,
        "agent.bootstrap_goal": "new",
        "agent.failure_penalty": 0.0,
        "agent.warmup_steps": 2_500,
        "agent.warmup_actions": "policy",
        "agent.update_every": 20,
        "env.id": "jaxrl_hier/AntMaze-v0",
        "steps": 10_000_000,
        "log_every": 5_000,
        "eval.every": 50_000,
        "eval.episodes": 50,
    }


def _level(half_widths: Sequence[float], noise: float, **own: float) -> dict[str, Any]:
    """The papers give noise in raw units, and the settings take it in half-widths."""
    raw = {"noise": noise, "target_noise": 0.2, "target_noise_clip": 0.5}
    return {
        **{name: [size / width for width in half_widths] for name, size in raw.items()},
        "hidden": [300, 300],
        "batch_size": 100,
        "capacity": 200_000,
        "discount": 0.99,
        "actor_lr": 1e-4,
        "critic_lr": 1e-3,
        "tau": 0.005,
        "huber_delta": 1.0,
        "saturation_weight": 0.0,
        **own,
    }
