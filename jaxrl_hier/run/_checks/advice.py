"""Which presets suit a task, and how long they take. docs/choosing.md has a table of them."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

from jaxrl_hier._errors import UsageError
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier.core import EnvSpec
from jaxrl_hier.core._grids import are_grids
from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._spaces import is_continuous, leaf_spaces
from jaxrl_hier.run._config.schema import EnvConfig, check, preset_under
from jaxrl_hier.run._engine.build import make_agent


class Cost(NamedTuple):
    """What a preset needs on a small task. This is rough: tasks and machines differ severalfold."""

    decisions: int
    milliseconds: float
    """The preset spends this long on each decision, on one core and after compiling."""
    source: str
    """The figures come from these runs in experiments/results."""


COSTS = {
    # With an action repeat of 2, the first three reach a mean return of 500 over the eight tasks of
    # DeepMind Control. Every other row is the whole length of its runs.
    "sac": Cost(22_000, 1.4, "sac-cheetah-run"),
    "value-plan": Cost(12_000, 3.9, "value-plan-cheetah-run"),
    "planet": Cost(20_000, 3.8, "planet-cheetah-run"),
    "sac-grid": Cost(1_000_000, 0.3, "sac-grid-breakout"),
    "value-plan-pixels": Cost(50_000, 24, "value-plan-pixels-cartpole"),
    "sac-her": Cost(30_000, 2.8, "sac-her-push"),
    "hiro": Cost(300_000, 0.4, "hiro-umaze"),
    "hiro-explore": Cost(100_000, 0.6, "hiro-explore-long"),
    "ppo": Cost(100_000, 0.05, "ppo-cartpole"),
    "ppo-curiosity": Cost(300_000, 0.05, "exploration-car"),
    "ppo-explore": Cost(300_000, 0.2, "ppo-explore-doorkey-8"),
    "ppo-recurrent": Cost(3_000_000, 0.03, "ppo-recurrent-cartpole"),
}
_COMPILING_SECONDS = 20
_PPO_CONTINUOUS_FACTOR = 3
"""The runs of ppo-pendulum are this many times as long as those of ppo-cartpole."""
_SPARSE_FACTOR = 2
"""value-plan takes about this many times as long to get the hopper up, whose reward is sparse."""
_FOR_GOALS = ("hiro-explore", "sac-her", "hiro")
"""These lead where they suit, since the others' costs were not measured on tasks with goals."""
_WORTH_WORKERS = 1e-3
"""Workers pay for their messages if a step takes this many seconds."""


class Traits(NamedTuple):
    is_sparse: bool
    is_goal_task: bool
    is_long: bool
    """Episodes last 200 steps or more."""
    travels: bool
    """The achieved goal has up to 3 entries and moves at most steps, as a robot's position does."""


class Suggestion(NamedTuple):
    reason: str
    seconds: float | None
    """This is the rough time to train, or None if no stored run tells it."""
    workers: int
    """So many `env.workers` would help a simulator that takes most of that time, or else 0."""


def suitable_presets(
    traits: Traits, spec: EnvSpec, settings: Settings, speed: float, *, compiled: bool = False
) -> dict[str, Suggestion]:
    """Return the presets whose agents accept the task: any made for its goals, then the quickest.

    One environment takes `speed` simulator steps a second.
    """
    has_images = any(map(is_image, leaf_spaces(spec.observation_space)))
    has_box = any(map(is_continuous, leaf_spaces(spec.action_space)))
    found = {}
    for name, reason in _reasons(traits, spec).items():
        if not (env := _accepted_env(name, spec, settings)):
            continue
        decisions, milliseconds, _ = COSTS[name]
        is_ppo = name.startswith("ppo")
        at_once = 1 if compiled else max(1, min(env.workers, env.num_envs))
        own, simulating = milliseconds / 1e3, int(env.action_repeat) / speed / at_once
        decisions *= _PPO_CONTINUOUS_FACTOR if is_ppo and has_box else 1
        decisions *= _SPARSE_FACTOR if name == "value-plan" and traits.is_sparse else 1
        seconds = _COMPILING_SECONDS + decisions * (own + simulating)
        limits = simulating > max(own, _WORTH_WORKERS) and not compiled
        workers = env.num_envs if limits and at_once < env.num_envs else 0
        found[name] = Suggestion(reason, None if is_ppo and has_images else seconds, workers)

    def rank(name: str) -> float:
        return 0 if name in _FOR_GOALS else found[name].seconds or math.inf

    return {name: found[name] for name in sorted(found, key=rank)}


def describe_presets(reasons: Mapping[str, str], seconds: Mapping[str, float | None]) -> str:
    """Return a line for each suggested preset, with its time."""

    def line(name: str) -> str:
        if (time := seconds[name]) is None:
            return f"{name}: {reasons[name]}"
        amount = f"{math.ceil(time / 60)} min" if time < 7200 else f"{time / 3600:,.0f} h"
        return f"{name}: {reasons[name]} (about {amount})"

    note = "Times are rough: this speed, with each preset's steps and costs on small tasks"
    return "\n".join([*map(line, reasons), note]) if reasons else "None suits it"


def _reasons(traits: Traits, spec: EnvSpec) -> dict[str, str]:
    """Return the presets that are meant for this kind of task."""
    parts = leaf_spaces(spec.observation_space)
    has_images, is_exact = any(map(is_image, parts)), not any(map(is_continuous, parts))
    is_sparse_goal = traits.is_goal_task and traits.is_sparse and not has_images
    is_navigation = traits.is_goal_task and traits.is_long and traits.travels and not has_images
    is_sparse_codes = traits.is_sparse and is_exact and not has_images
    has_grid = any(are_grids(spec.observation_space))
    is_plain = not (traits.is_sparse or has_images)
    rules = {
        "hiro-explore": (
            is_navigation,
            "it maps the places that the agent can reach, and plans a path",
        ),
        "sac-her": (is_sparse_goal, "hindsight turns missed goals into successes"),
        "hiro": (
            is_navigation and not traits.is_sparse,
            "its subgoals suit a distant goal with a dense reward",
        ),
        "ppo-explore": (is_sparse_codes, "it seeks what is new in each episode"),
        "value-plan-pixels": (has_images, "it plans from images, and needs few steps"),
        "sac-grid": (
            has_grid and not has_images,
            "it suits a small grid, and spends little on each step",
        ),
        "sac": (is_plain, "it needs few steps, and learns quickly from each"),
        "value-plan": (not has_images, "it plans and explores, and needs the fewest steps"),
        "ppo-curiosity": (
            traits.is_sparse and not is_sparse_codes,
            "its bonus leads it to a rare reward, given many steps",
        ),
        "ppo": (not traits.is_sparse, "it needs many steps, and spends little on each"),
        "ppo-recurrent": (not traits.is_sparse, "it remembers, if one observation is not enough"),
        "planet": (is_plain, "it remembers, and needs few steps"),
    }
    return {name: reason for name, (suits, reason) in rules.items() if suits}


def _accepted_env(preset: str, spec: EnvSpec, settings: Settings) -> EnvConfig | None:
    """Return the environment's settings under a preset, or None if its agent refuses the task."""
    try:
        config = check(preset_under(preset, settings))
        sizes = {"num_envs": config.env.num_envs, "action_repeat": int(config.env.action_repeat)}
        make_agent(config, dataclasses.replace(spec, **sizes))  # type: ignore[arg-type]
    except UsageError:
        return None
    return config.env
