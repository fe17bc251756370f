"""The three kinds of state of a two-level agent. Each agent has its own kind of high level."""

from typing import Generic, NamedTuple, TypeVar

from jaxrl_hier.agents._hiro.low_level import LowLevelMemory, LowLevelPolicy, LowLevelState
from jaxrl_hier.agents._hiro.replay import HIROReplayState
from jaxrl_hier.agents._parts.actor_critic import network_part
from jaxrl_hier.agents._parts.preprocessing import NormStats
from jaxrl_hier.core import Part

High = TypeVar("High")


class HIROState(NamedTuple, Generic[High]):
    low: LowLevelState
    high: High
    stats: NormStats
    replay: HIROReplayState


class HIROPolicy(NamedTuple, Generic[High]):
    low: LowLevelPolicy
    high: High


class HIROMemory(NamedTuple, Generic[High]):
    low: LowLevelMemory
    high: High


def level_part(field: str, prefix: str) -> Part:
    """Return a level's networks, with all that gives their inputs and their subgoals a meaning."""
    return network_part(field, ["actor", "critics"], prefix).plus(
        "low.goal_space_stats", *GOAL_SPACE.fields, settings=SUBGOAL_SETTINGS
    )


SUBGOAL_SETTINGS = ("goal_space", "relative_goals", "subgoal_range", "subgoal_center")
GOAL_SPACE = Part(
    ("low.representation.params", "low.representation.bank"), ("representation.activation",)
)
SHARED_PARTS = {
    "low": level_part("low.actor_critic", "low."),
    "goal_space": GOAL_SPACE.plus("stats.state"),
    "statistics": Part(("stats.state", "stats.goal", "stats.reward", "low.ongoing_reward")),
    "replay": Part(("replay",)),
}
