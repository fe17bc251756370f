"""A log, in the form in which the low level draws from its replay."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core import Segment, Step, index, select
from jaxrl_hier.hierarchy import GoalSpace, SegmentEnd, SegmentStep, SubgoalTransition


class LoggedSteps(NamedTuple):
    """Episodes end to end, `[N]`. They have no subgoals, so those come from hindsight."""

    steps: Step
    remaining: jax.Array
    """The episode has this many steps from each one on, which is at least 1."""

    @classmethod
    def of(cls, steps: Step) -> Self:
        """Take a dataset `[N, 1]`."""
        steps = index(steps, np.s_[:, 0])
        rows, ends = np.arange(len(steps.reward)), np.flatnonzero(np.roll(steps.first, -1))
        return cls(steps, np.int32(ends[np.searchsorted(ends, rows)] + 1 - rows))  # type: ignore[arg-type]

    def segments(self, key: jax.Array, count: int, length: int, goal_size: int) -> Segment:
        """Draw segments `[length, count]`, which are cut short at an episode's end."""
        starts = jax.random.randint(key, (count,), 0, len(self.remaining))
        lengths, times = jnp.minimum(self.remaining[starts], length), jnp.arange(length)[:, None]
        rows, last = index(self.steps, starts + times), index(self.steps, starts + lengths - 1)
        subgoals, mask = jnp.zeros((length, count, goal_size)), times < lengths
        steps = SegmentStep(rows.obs, subgoals, rows.action, rows.reward)
        steps = select(mask, steps, jax.tree.map(jnp.zeros_like, steps))
        return Segment(steps, mask, SegmentEnd(last.next_obs, last.terminated))

    def transitions(
        self, key: jax.Array, count: int, period: int, goal_space: GoalSpace
    ) -> SubgoalTransition:
        """Draw steps `[count]`, each with a subgoal that another stretch of the log has reached."""
        row_key, lag_key = jax.random.split(key)
        rows = jax.random.randint(row_key, (count,), 0, len(self.remaining))
        lags = jax.random.randint(lag_key, (count,), 0, jnp.minimum(self.remaining[rows], period))
        step, later = index(self.steps, rows), index(self.steps.next_obs, rows + lags)
        reached = goal_space.goal_for(*map(goal_space.positions, (step.obs, later)))
        subgoal = jnp.roll(goal_space.bounds.clip(reached), 1, 0)
        return SubgoalTransition(
            SegmentStep(step.obs, subgoal, step.action, step.reward),
            SegmentEnd(step.next_obs, step.terminated),
            jnp.zeros(count, bool),
            subgoal,
        )
