"""HIRO's two replay buffers: transitions for the low level, and segments for the high level."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.agents._common.bonus import EPISODIC_FACTOR
from jaxrl_hier.agents._hiro.config import HierarchyConfig
from jaxrl_hier.agents._off_policy.replay_steps import episodes_in_order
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
from jaxrl_hier.hierarchy import SegmentEnd, SegmentStep, SubgoalTransition
from jaxrl_hier.replay import ReplayBuffer, SegmentBuffer


class HIROReplay(NamedTuple):
    transitions: ReplayBuffer
    last_step: tuple[SegmentStep, SegmentEnd]
    """Each environment's latest step waits here for the subgoal that follows it."""
    segments: SegmentBuffer
    stores_last_step: jax.Array | None = None
    """With `low.store_when`, this is its verdict on each waiting step."""
    factors: SegmentBuffer | None = None
    """With an episodic bonus, these are its factors for the steps of the same segments."""

    @classmethod
    def init(cls, step: SegmentStep, config: HierarchyConfig, num_envs: int) -> Self:
        """Return empty buffers for steps like this example."""
        no = jnp.array(False)
        end = SegmentEnd(step.obs, no)
        transition = SubgoalTransition(step, end, no, step.subgoal)
        return cls(
            stores_last_step=jnp.zeros(num_envs, bool) if config.low.store_when else None,
            transitions=ReplayBuffer.init(transition, capacity=config.low.capacity),
            last_step=batched_zeros((step, end), num_envs),
            segments=SegmentBuffer.init(
                step, end, length=config.period, num_envs=num_envs, capacity=config.high.capacity
            ),
        )

    def add(
        self,
        rollout: Step,
        *,
        stores_step: jax.Array,
        stores_segment: jax.Array,
        is_first_rollout: jax.Array,
    ) -> "HIROReplay":
        """Store the flagged steps of a `rollout [T, num_envs]`, and the flagged steps' segments."""
        subgoal, segment_step = rollout.extras["subgoal"], rollout.extras["slot"]
        action = rollout.action.reshape(*rollout.reward.shape, -1)
        context = rollout.extras.get("context", ())
        steps = SegmentStep(rollout.obs, subgoal, action, rollout.reward, context)
        ends = SegmentEnd(rollout.next_obs, rollout.terminated)

        def extended(segments: SegmentBuffer, steps: PyTree, ends: PyTree) -> SegmentBuffer:
            inputs = steps, ends, segment_step, stores_segment
            return jax.lax.scan(lambda segments, x: (segments.add(*x), None), segments, inputs)[0]

        # Each step completes the transition of the one before it, by supplying its next subgoal.
        step, end = jax.tree.map(
            lambda last, new: jnp.concatenate([last[None], new[:-1]]), self.last_step, (steps, ends)
        )
        subgoal_changed = (segment_step == 0) & ~rollout.first
        transitions = SubgoalTransition(step, end, subgoal_changed, subgoal)
        stores_last = stores_step[0] if self.stores_last_step is None else self.stores_last_step
        stored = jnp.roll(stores_step, 1, 0).at[0].set(stores_last & ~is_first_rollout)
        return HIROReplay(
            transitions=self.transitions.add(*merge_time((transitions, stored))),
            last_step=index((steps, ends), -1),
            segments=extended(self.segments, steps, ends),
            factors=self.factors and extended(self.factors, rollout.info[EPISODIC_FACTOR], ()),
            stores_last_step=None if self.stores_last_step is None else stores_step[-1],
        )

    def sample_steps(self, key: jax.Array, count: int) -> Transition:
        """Draw the environment's own transitions, without their subgoals."""
        return _without_subgoals(self.transitions.sample(key, count))

    def episodes(self, spec: EnvSpec) -> Step:
        """Return the stored episodes end to end, as NumPy arrays `[N, ...]`."""
        return episodes_in_order(_without_subgoals(self.transitions.contents()), spec)

    def arrays(self) -> dict[str, PyTree]:
        """Return the transitions `[N, ...]` and the "segments" `[M, T, ...]`, oldest first."""
        step, end, _, _ = self.transitions.contents()
        steps, mask, segment_end = self.segments.finished.contents()
        segments = steps._asdict() | segment_end._asdict() | {"mask": mask}
        continues = np.float32(~end.terminated)
        return step._asdict() | {
            "next_obs": end.next_obs,
            "continues": continues,
            "segments": segments,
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
