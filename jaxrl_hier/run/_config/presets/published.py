"""Published settings: HIRO (arXiv:1805.08296, 1810.01257), PlaNet (1811.04551), and curiosity
(1808.04355)."""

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


PLANET = {
    "agent.id": "jaxrl_hier.agents:PlaNet",
    "agent": {
        "count_repeats": True,
        "warmup_steps": 5_000,
        "update_every": 1_000,
        "updates_per_step": 0.1,
        "noise": 0.3,
        "epsilon": 0.3,
        "capacity": 251_000,
        "batch_size": 50,
        "chunk_length": 50,
        "lr": 1e-3,
        "adam_epsilon": 1e-4,
        "max_gradient_norm": 1000.0,
        "normalize": False,
        "normalize_rewards": False,
        "sample_states": True,
    },
    "agent.model": {
        "stochastic": 30,
        "belief": 200,
        "hidden": [200],
        "min_std": 0.1,
        "activation": "relu",
        "embedding": 1024,
        "vector_hidden": [1024, 1024],
        "width": 1.0,
    },
    "agent.heads": {
        "image": {"scale": 1.0},
        "vector": {"scale": 1.0, "hidden": [500, 500], "output": "squared_error"},
        "reward": {"scale": 10.0, "hidden": [300, 300, 300]},
        "continues": {"scale": 0.0},
        "value": {"scale": 0.0},
    },
    "agent.objectives.divergence": {"scale": 1.0, "free_nats": 3.0},
    "agent.planner": {
        "horizon": 12,
        "candidates": 1000,
        "elites": 100,
        "iterations": 10,
        "discount": 1.0,
        "initial_std": 1.0,
        "warm_start": False,
        "kept_elites": 0,
        "noise_color": 0.0,
        "discrete": "scores",
        "choose": "mean",
    },
    "env": {"id": "dm_control/cartpole-swingup-v0", "action_repeat": "auto", "pixels": "auto"},
    "steps": 1_000_000,
    "eval": {"every": 10_000, "episodes": 1},
}

_LEARNING = {"lr": 1e-4, "epochs": 3, "batch_size": 2048, "max_gradient_norm": None, "width": 1.0}
CURIOSITY = {
    "agent.id": "jaxrl_hier.agents:PPO",
    "agent": {
        **_LEARNING,
        "rollout_steps": 128,
        "warmup_steps": 10_000,
        "freeze_moments": True,
        "discount": 0.99,
        "lam": 0.95,
        "clip": 0.1,
        "kl_weight": 0.0,
        "entropy_weight": 0.001,
        "adam_epsilon": 1e-8,
        "embedding": 512,
        "hidden": [512, 512],
        "activation": "relu",
        "shared": True,
        "policy_init_scale": 1.0,
        "task_weight": 0.0,
        "clip_rewards": True,
        "mix_rewards": True,
        "episodic": False,
    },
    "agent.curiosity": {
        **_LEARNING,
        "weight": 1.0,
        "features": "random",
        "size": 512,
        "hidden_size": 512,
        "blocks": 4,
        "moment_steps": 10_000,
    },
    "env": {"id": "BreakoutNoFrameskip-v4", "num_envs": 128},
    "steps": 100_000_000,
    "log_every": 16_384,
    "eval": {"every": 0, "episodes": 1},
}
