"""The box in which HIRO's high level places subgoals."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl_hier.agents._hiro_config import HierarchyConfig
from jaxrl_hier.core import Bounds, RunningStats


class Motion(NamedTuple):
    """Where the agent has been in goal space during the warm-up, and how fast it has moved."""

    position: RunningStats
    displacement: RunningStats

    @classmethod
    def init(cls, size: int) -> Self:
        return cls(RunningStats.init((size,)), RunningStats.init((size,)))

    def update(self, position: jax.Array, next_position: jax.Array) -> "Motion":
        return Motion(
            self.position.update(next_position), self.displacement.update(next_position - position)
        )


def subgoal_box(motion: Motion, config: HierarchyConfig) -> Bounds:
    """Return the user's box, with what they left out taken from the warm-up.

    The half-width is three deviations of the position. In a large world most of that is out of
    reach, so for relative goals it is at most five segments' travel at the typical speed.
    """
    center, half_width = motion.position.mean, 3 * motion.position.std
    if config.relative_goals:
        center = jnp.zeros_like(center)
        half_width = jnp.minimum(half_width, 5 * config.period * motion.displacement.rms)

    def chosen(setting: float | tuple[float, ...] | None, measured: jax.Array) -> jax.Array:
        return measured if setting is None else jnp.full_like(measured, jnp.asarray(setting))

    return Bounds(chosen(config.subgoal_center, center), chosen(config.subgoal_range, half_width))
