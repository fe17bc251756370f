"""Curiosity for the agents that learn from replay."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_hier._errors import require_non_negative
from jaxrl_hier.agents._task import Task
from jaxrl_hier.core import Metrics, PyTree, RunningStats
from jaxrl_hier.core._keys import key_for
from jaxrl_hier.core._trees import prefixed
from jaxrl_hier.curiosity import Curiosity, CuriosityConfig, CuriosityState

Transitions: TypeAlias = tuple[PyTree, jax.Array, PyTree]
"""Observations, flat actions and next observations."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BonusConfig(CuriosityConfig):
    """Settings of an agent's curiosity."""

    weight: float = 1.0
    """Of the normalised bonus, beside the normalised task reward. 0 turns it off."""

    def __post_init__(self) -> None:
        CuriosityConfig.__post_init__(self)
        require_non_negative(self, "weight")


class BonusState(NamedTuple):
    curiosity: CuriosityState
    size: RunningStats
    """Of the raw bonus, over the last few updates."""


class ReplayBonus:
    """Scores steps when they are sampled, so that a stored step's novelty wears off.

    It sees the task's state and not its target. When it is off, its state is None.
    """

    def __init__(self, config: BonusConfig | None, task: Task) -> None:
        self._task, self._weight = task, config.weight if config else 0
        states = spaces.Box(-jnp.inf, jnp.inf, (task.state_size,))
        actions = spaces.Box(-1, 1, (task.action_size,))
        self._curiosity = Curiosity(states, actions, config or BonusConfig())

    def init(self, key: jax.Array) -> BonusState | None:
        if not self._weight:
            return None
        return BonusState(self._curiosity.init(key_for(key, "curiosity")), RunningStats.init())

    def reward(self, state: BonusState | None, *transitions: PyTree) -> jax.Array | float:
        """Return the weight times the bonus over its recent root mean square."""
        if state is None:
            return 0.0
        raw = self._curiosity.reward(state.curiosity, *self._seen(*transitions))
        return self._weight * raw / (state.size.rms + 1e-12)

    def fit(
        self,
        state: BonusState | None,
        sample: Callable[[jax.Array, int], Transitions],
        key: jax.Array,
    ) -> tuple[BonusState | None, Metrics]:
        """Learn from a rollout's worth of rows from `sample(key, count)`, or at least a batch."""
        if state is None:
            return None, {}
        rows_key, update_key = jax.random.split(key_for(key, "curiosity"))
        count = max(self._task.cycle_steps, self._curiosity.config.batch_size)
        rows = self._seen(*sample(rows_key, count))
        curiosity, metrics = self._curiosity.update(state.curiosity, *rows, update_key)
        size = state.size.recent(self._curiosity.reward(curiosity, *rows), batches=20)
        return BonusState(curiosity, size), prefixed("curiosity", metrics)

    def _seen(self, obs: PyTree, action: jax.Array, next_obs: PyTree) -> Transitions:
        return self._task.state(obs), self._task.bounds.to_unit(action), self._task.state(next_obs)
