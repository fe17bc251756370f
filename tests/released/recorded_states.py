"""A recording of each agent's state after a few updates, which pins behaviour through refactorings.

Unlike every other expected value in the tests, these come from the library itself. They show that
behaviour has not changed, and not that it is right. The arrays have the names of format 1, so
comparing them also exercises the migration.

Commit 28ac1be, which has the behaviour of the first release, made the recording.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from harness import build
from probes import Reach, named

FILE = Path(__file__).with_name("states.json")


class Cliff(Reach):
    """`Reach`, whose episode ends far from the origin."""

    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        return state, outcome._replace(terminated=jnp.abs(state[0]).max() > 1)


def nearby(key, obs):
    return (jax.random.normal(key, (2,)),)


CLIFF, PIXELS = f"{__file__}:Cliff", "jaxrl_hier/PixelPendulum-v0"
LEVEL = {"hidden": [6], "batch_size": 8, "capacity": 100, "updates_per_step": 0.2}
PACE = {"warmup_steps": 18, "update_every": 18}
HIRO = PACE | {"low": LEVEL | {"masked_dims": [0]}, "high": LEVEL, "period": 3, "candidates": 4}
PLANNER = {"horizon": 2, "candidates": 8, "elites": 4, "iterations": 2}
PLAN = HIRO | {"planner": PLANNER, "model": {"hidden": [5], "batch_size": 4}, "fourier_features": 3}
CURIOSITY = {"size": 4, "hidden_size": 5, "batch_size": 9, "epochs": 1}
PPO = {"hidden": [6], "rollout_steps": 6, "warmup_steps": 18, "batch_size": 9, "epochs": 2}
PLANET = PACE | {"capacity": 120, "batch_size": 4, "chunk_length": 5, "planner": PLANNER}
PLANET |= {"updates_per_step": 0.1, "count_repeats": False}
PLANET |= {"model": {"stochastic": 3, "belief": 5, "embedding": 4, "hidden": [6]}}
FRAMES = {  # These were the settings of planet-pixels, but for the size of its layers.
    "lr": 2e-3,
    "model.image_side": 16,
    "model.image_hidden": [4],
    "heads": {"image.scale": 0.1, "reward.scale": 300.0},
    "objectives.cpc": {"scale": 30.0, "actions": "stacked", "action_hidden": [32]},
    "objectives.divergence.scale": 0.3,
}
REPRESENTATION = {"hidden": [5], "action_hidden": [4], "batch_size": 4, "bank": 8}

CASES = {
    "td3": ("td3", CLIFF, LEVEL | PACE | {"curiosity": CURIOSITY}),
    "ddpg": ("td3", named("Ledge"), LEVEL | PACE | {"ddpg": True, "normalize": False}),
    "uvf": (
        "uvf",
        CLIFF,
        LEVEL | PACE | {"train_sampler": f"{__file__}:nearby", "train_share": 0.5},
    ),
    "hiro": ("hiro", CLIFF, HIRO | {"hindsight": 0.3, "low_relabel": 0.3, "bootstrap_goal": "new"}),
    "hiro-absolute": (
        "hiro",
        CLIFF,
        HIRO | {"relative_goals": False, "relabel": "fun", "curiosity": CURIOSITY},
    ),
    "hiro-repr": ("hiro-repr", CLIFF, HIRO | {"representation": REPRESENTATION}),
    "hiro-plan": (
        "hiro-plan",
        CLIFF,
        PLAN | {"stall_threshold": 0.5, "fourier_scale": 1.3, "priority_exponent": 0.4},
    ),
    "hiro-plan-disagreement": (
        "hiro-plan",
        named("Ledge"),
        PLAN | {"novelty": "disagreement", "explore_fraction": 0.6, "goal_relabel_prob": 0.5},
    ),
    "ppo": ("ppo-curiosity", CLIFF, PPO | {"curiosity": CURIOSITY, "policy_init_scale": 0.1}),
    "ppo-pixels": (
        "ppo-curiosity",
        PIXELS,
        PPO
        | {"curiosity": CURIOSITY, "embedding": 4, "width": 0.1, "episodic": False}
        | {"mix_rewards": True, "surprised_by_resets": True, "freeze_moments": True},
    ),
    "planet": ("planet", named("Steering"), PLANET | {"random_share": 0.2, "random_hold": 0.5}),
    "planet-ensemble": ("planet-ensemble", named("Ledge"), PLANET | {"sample_states": True}),
    "planet-pixels": ("planet", PIXELS, PLANET | FRAMES | {"augment.pad": 1}),
    "planet-driving": ("planet-driving", "jaxrl_hier/Intersection-v0", PLANET),
}


def trained_state(case):
    """Return the run's settings, and the loop's state after one random rollout and three more."""
    preset, env, settings = CASES[case]
    shared = {"env.num_envs": 3, "env.time_limit": 5, "env.action_repeat": 1}
    config, loop = build(preset, env, shared, {"agent": settings})
    return config, loop.advance(loop.init(jax.random.PRNGKey(7)), 4, update=True)


def summary(array):
    """Return a weighted mean, which tells where each value lies, and the mean size."""
    values = np.nan_to_num(np.ravel(array).astype(float))
    weights = np.cos(np.arange(values.size))
    return [float(f"{x:.7g}") for x in ((weights * values).mean(), np.abs(values).mean())]


def named_arrays(state):
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(p, simple=True, separator="."): x for p, x in leaves if x.size}
