"""Goals, HIRO's two batches, its off-policy correction and relabelling, as pure functions.

In shapes, T is a segment's length, B the batch, and S, A and D the sizes of a state, an action and
a goal. A *position* $f(s)$ is an observation mapped into goal space. A *relative* goal is a
displacement from the position, and an *absolute* one is a point.
"""

from jaxrl_hier.hierarchy._batches import (
    SegmentEnd,
    SegmentStep,
    SubgoalTransition,
    high_level_batch,
    is_failure,
    low_level_batch,
)
from jaxrl_hier.hierarchy._context import Context, merge_context, mix_context, split_context
from jaxrl_hier.hierarchy._correction import (
    candidate_goals,
    fun_goals,
    goal_scores,
    off_policy_correction,
    relabel_subgoals,
)
from jaxrl_hier.hierarchy._goal_map import GoalMap
from jaxrl_hier.hierarchy._goals import (
    GoalSpace,
    absolute_transition,
    distance_reward,
    goal_distance,
    progress_reward,
    relative_transition,
)
from jaxrl_hier.hierarchy._hindsight import (
    judge_goal,
    motion_priorities,
    motion_rebate,
    relabel_goal,
    sample_goals,
)
from jaxrl_hier.hierarchy._position_entries import CoMovement
from jaxrl_hier.hierarchy._relabel import (
    hindsight_transitions,
    relabel_fraction,
    swap_subgoals,
    swapped_goals,
)
from jaxrl_hier.hierarchy._representation import (
    EmbeddingBank,
    draw_offsets,
    embed_segments,
    huber_distance,
    representation_loss,
    zero_entries,
)
from jaxrl_hier.hierarchy._subgoal_range import GoalSpaceStats, subgoal_bounds

__all__ = [
    "CoMovement",
    "Context",
    "EmbeddingBank",
    "GoalMap",
    "GoalSpace",
    "GoalSpaceStats",
    "SegmentEnd",
    "SegmentStep",
    "SubgoalTransition",
    "absolute_transition",
    "candidate_goals",
    "distance_reward",
    "draw_offsets",
    "embed_segments",
    "fun_goals",
    "goal_distance",
    "goal_scores",
    "high_level_batch",
    "hindsight_transitions",
    "huber_distance",
    "is_failure",
    "judge_goal",
    "low_level_batch",
    "merge_context",
    "mix_context",
    "motion_priorities",
    "motion_rebate",
    "off_policy_correction",
    "progress_reward",
    "relabel_fraction",
    "relabel_goal",
    "relabel_subgoals",
    "relative_transition",
    "representation_loss",
    "sample_goals",
    "split_context",
    "subgoal_bounds",
    "swap_subgoals",
    "swapped_goals",
    "zero_entries",
]
