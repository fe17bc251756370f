"""HIRO's two replay buffers: transitions for the low level, and segments for the high level."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.agents._parts.episodes import episodes_in_order
from jaxrl_hier.agents._parts.hooks import Conditions
from jaxrl_hier.agents._parts.preprocessing import as_transitions, example_transition
from jaxrl_hier.core import (
    EnvSpec,
    PyTree,
    Segment,
    Step,
    Transition,
    batched_zeros,
    index,
    merge_time,
)
from jaxrl_hier.hierarchy import Context, SegmentEnd, SegmentStep, SubgoalTransition
from jaxrl_hier.replay import ReplayBuffer, SegmentBuffer


class HIROReplayState(NamedTuple):
    transitions: ReplayBuffer
    last_step: tuple[SegmentStep, SegmentEnd]
    """Each environment's latest step waits here for the subgoal that follows it."""
    segments: SegmentBuffer
    stores_last_step: jax.Array | None
    """If some steps are left out, this is the verdict on each waiting one."""
    factors: SegmentBuffer | None
    """With an episodic bonus, these are its factors for the steps of the same segments."""

    @property
    def size(self) -> jax.Array:
        return self.transitions.size

    @property
    def has_segments(self) -> jax.Array:
        return self.segments.finished.size > 0

    def sample_steps(self, key: jax.Array, count: int) -> Transition:
        """Draw the environment's own transitions, without their subgoals."""
        return _without_subgoals(self.transitions.sample(key, count))


class HIROReplay:
    """Stores so many `transitions`, and so many `segments` of up to `period` steps.

    `ends_segment` flags the last step of each. The conditions of the `low` and the `high` level may
    leave out steps and segments. A step may be stored with a `context` like this example, or with
    the factor of a bonus.
    """

    def __init__(
        self,
        spec: EnvSpec,
        ends_segment: Callable[[Step], jax.Array],
        low: Conditions,
        high: Conditions,
        *,
        transitions: int,
        segments: int,
        period: int,
        goal_size: int,
        context: Context = (),
        keeps_factors: bool = False,
    ) -> None:
        obs, action, reward, _, _ = example_transition(spec)
        self._step = SegmentStep(obs, jnp.zeros(goal_size), action, reward, context)
        self._spec, self._capacity, self._keeps_factors = spec, transitions, keeps_factors
        self._sizes = {"length": period, "num_envs": spec.num_envs, "capacity": segments}
        self._ends_segment, self._low, self._high = ends_segment, low, high

    def init(self) -> HIROReplayState:
        step, no, num_envs = self._step, jnp.array(False), self._spec.num_envs
        end = SegmentEnd(step.obs, no)
        transition = SubgoalTransition(step, end, no, step.subgoal)
        factors = SegmentBuffer.init(0.0, (), **self._sizes) if self._keeps_factors else None
        return HIROReplayState(
            transitions=ReplayBuffer.init(transition, capacity=self._capacity),
            last_step=batched_zeros((step, end), num_envs),
            segments=SegmentBuffer.init(step, end, **self._sizes),
            stores_last_step=jnp.zeros(num_envs, bool) if "store_when" in self._low else None,
            factors=factors,
        )

    def record(
        self,
        state: HIROReplayState,
        rollout: Step,
        seen: jax.Array,
        factors: jax.Array | None = None,
    ) -> HIROReplayState:
        """Store a `rollout [T, num_envs]`, before which so many steps were `seen`."""
        stores_step = self._low("store_when", rollout)
        stores_segment = self._ends_segment(rollout) & self._high("store_when", rollout)
        subgoal, segment_step = rollout.extras["subgoal"], rollout.extras["slot"]
        obs, action, reward, next_obs, _ = as_transitions(rollout)
        steps = SegmentStep(obs, subgoal, action, reward, rollout.extras.get("context", ()))
        ends = SegmentEnd(next_obs, rollout.terminated)

        def extended(segments: SegmentBuffer, steps: PyTree, ends: PyTree) -> SegmentBuffer:
            inputs = steps, ends, segment_step, stores_segment
            return jax.lax.scan(lambda segments, x: (segments.add(*x), None), segments, inputs)[0]

        # Each step completes the transition of the one before it, by supplying its next subgoal.
        step, end = jax.tree.map(
            lambda last, new: jnp.concatenate([last[None], new[:-1]]),
            state.last_step,
            (steps, ends),
        )
        subgoal_changed = (segment_step == 0) & ~rollout.first
        transitions = SubgoalTransition(step, end, subgoal_changed, subgoal)
        stores_last = stores_step[0] if state.stores_last_step is None else state.stores_last_step
        stored = jnp.roll(stores_step, 1, 0).at[0].set(stores_last & (seen > 0))
        return HIROReplayState(
            transitions=state.transitions.add(*merge_time((transitions, stored))),
            last_step=index((steps, ends), -1),
            segments=extended(state.segments, steps, ends),
            stores_last_step=None if state.stores_last_step is None else stores_step[-1],
            factors=extended(state.factors, factors, ()) if state.factors else None,
        )

    def episodes(self, state: HIROReplayState) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return episodes_in_order(_without_subgoals(state.transitions.contents()), self._spec)

    def arrays(self, state: HIROReplayState) -> dict[str, PyTree]:
        """Return the transitions `[N, ...]` and the "segments" `[M, T, ...]`, oldest first."""
        step, end, _, _ = state.transitions.contents()
        steps, mask, segment_end = state.segments.finished.contents()
        return step._asdict() | {
            "next_obs": end.next_obs,
            "continues": np.float32(~end.terminated),
            "segments": steps._asdict() | segment_end._asdict() | {"mask": mask},
        }


def _without_subgoals(transitions: SubgoalTransition) -> Transition:
    step, end, _, _ = transitions
    return Transition(step.obs, step.action, step.reward, end.next_obs, 1.0 - end.terminated)


def step_transitions(segments: Segment) -> Transition:
    """Return the environment's own transitions `[T, B]` within some segments."""
    steps, mask, end = segments
    next_obs = segments.following(steps.obs, end.next_obs)
    continues = segments.following(jnp.ones(mask.shape), 1.0 - end.terminated)
    return Transition(steps.obs, steps.action, steps.reward, next_obs, continues)
