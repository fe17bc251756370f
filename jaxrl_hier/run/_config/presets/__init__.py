"""Presets: an agent, its settings and a default environment, under one name."""

from jaxrl_hier.run._config.presets.hierarchies import HIERARCHIES
from jaxrl_hier.run._config.presets.off_policy import OFF_POLICY
from jaxrl_hier.run._config.presets.on_policy import ON_POLICY
from jaxrl_hier.run._config.presets.planners import PLANNERS

PRESETS = OFF_POLICY | HIERARCHIES | PLANNERS | ON_POLICY

_PUBLISHED_REPEATS = {
    "cartpole-balance": 8,
    "cartpole-swingup": 8,
    "reacher-easy": 4,
    "cheetah-run": 4,
    "ball_in_cup-catch": 4,
}
"""The PlaNet paper (arXiv:1811.04551) holds actions for longer than 2 steps in these tasks."""
_PENDULUMS = ("Pendulum-v1", "jaxrl_hier/PixelPendulum-v0")


def known_repeat(env_id: str) -> int:
    """Return how long an action may be held in a simulator that is known, and otherwise 1."""
    where, _, name = env_id.rpartition(":")
    if name.startswith("dm_control/"):
        return _PUBLISHED_REPEATS.get(name.removeprefix("dm_control/").removesuffix("-v0"), 2)
    return 2 if name in _PENDULUMS and not where else 1


_FIRST_CHOICES = ("sac", "ppo", "sac-her", "hiro-explore", "value-plan", "ppo-explore")


def presets() -> dict[str, str]:
    """Return each preset's name, with a line on what it is. Those to start from come first.

    The task in parentheses is the one that a preset trains on if no environment is given.
    """
    return {name: PRESETS[name].summary for name in (*_FIRST_CHOICES, *PRESETS)}
