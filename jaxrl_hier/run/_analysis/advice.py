"""Which presets suit a task. docs/choosing.md has a table for the same choice."""

import dataclasses
from typing import NamedTuple

from gymnasium import spaces

from jaxrl_hier._errors import UsageError
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier.core import EnvSpec
from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._spaces import leaf_spaces
from jaxrl_hier.run._config.schema import check, preset_under
from jaxrl_hier.run._engine.build import make_agent


class Traits(NamedTuple):
    is_sparse: bool
    is_goal_task: bool
    is_long: bool
    """Episodes last 200 steps or more."""
    travels: bool
    """The achieved goal has up to 3 entries and moves at most steps, as a robot's position does."""


def suitable_presets(traits: Traits, spec: EnvSpec, settings: Settings) -> dict[str, str]:
    """Return presets with their reasons, the best first. Each one's agent accepts the spaces."""
    parts = leaf_spaces(spec.observation_space)
    has_images = any(map(is_image, parts))
    is_exact = not any(isinstance(x, spaces.Box) and x.dtype.kind == "f" for x in parts)
    is_sparse_goal = traits.is_goal_task and traits.is_sparse and not has_images
    is_navigation = traits.is_goal_task and traits.is_long and traits.travels and not has_images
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
        "ppo-explore": (
            traits.is_sparse and is_exact and not has_images,
            "it seeks what is new in each episode",
        ),
        "value-plan-pixels": (has_images, "it plans from images, and needs few steps"),
        "sac": (
            not traits.is_sparse and not has_images,
            "it is the first to try for continuous actions",
        ),
        "value-plan": (
            not has_images,
            "it plans and explores, to need fewer steps than sac for more time",
        ),
        "ppo-curiosity": (
            traits.is_sparse,
            "its bonus leads it to a rare reward, given many steps",
        ),
        "ppo": (not traits.is_sparse, "it takes any spaces, and is quick where steps are cheap"),
        "ppo-recurrent": (not traits.is_sparse, "it remembers, if one observation is not enough"),
        "planet": (
            isinstance(spec.action_space, spaces.Discrete) and not (has_images or traits.is_sparse),
            "it needs few steps",
        ),
    }
    return {
        name: reason
        for name, (suits, reason) in rules.items()
        if suits and _accepts(name, spec, settings)
    }


def _accepts(preset: str, spec: EnvSpec, settings: Settings) -> bool:
    try:
        config = check(preset_under(preset, settings))
        sizes = {"num_envs": config.env.num_envs, "action_repeat": int(config.env.action_repeat)}
        make_agent(config, dataclasses.replace(spec, **sizes))  # type: ignore[arg-type]
    except UsageError:
        return False
    return True
