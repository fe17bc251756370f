"""Goals, contexts and relabelling, as pure functions of arrays."""

from jaxrl_hier.hierarchy._context import Context, merge_context, mix_context, split_context
from jaxrl_hier.hierarchy._goals import (
    absolute_transition,
    distance_reward,
    goal_distance,
    progress_reward,
    relative_transition,
)
from jaxrl_hier.hierarchy._relabel import (
    candidate_goals,
    fun_goals,
    goal_scores,
    off_policy_correction,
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

__all__ = [
    "Context",
    "EmbeddingBank",
    "absolute_transition",
    "candidate_goals",
    "distance_reward",
    "draw_offsets",
    "embed_segments",
    "fun_goals",
    "goal_distance",
    "goal_scores",
    "huber_distance",
    "merge_context",
    "mix_context",
    "off_policy_correction",
    "progress_reward",
    "relative_transition",
    "representation_loss",
    "split_context",
    "swapped_goals",
    "zero_entries",
]
