"""Settings of the agent that plans over subgoals."""

import dataclasses
from typing import Literal

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Count, Fraction, Positive, Rate, StepsOrZero
from jaxrl_hier.agents._hiro.hierarchy import (
    HierarchyConfig,
)
from jaxrl_hier.agents._hiro.level import OffPolicyConfig
from jaxrl_hier.agents._hiro.segment_model import (
    SegmentModelConfig,
)
from jaxrl_hier.agents._parts.planner import PlannerConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIROPlanConfig(HierarchyConfig):
    """Settings of the agent that plans over subgoals, as preset `hiro-plan` has them."""

    low: OffPolicyConfig = dataclasses.replace(
        HierarchyConfig.low, discount=0.95, tau=0.02, actor_lr=1e-3, updates_per_step=0.6
    )
    high: OffPolicyConfig = dataclasses.replace(
        HierarchyConfig.high,
        discount=0.97,
        tau=0.15,
        actor_lr=1e-3,
        critic_lr=3e-3,
        updates_per_step=0.3,
        reward_scale=0.03,
        saturation_weight=0.01,
        noise=0.6,
        target_noise=0.05,
    )
    """Two high-level learners, one for the task and one for novelty, propose and value plans."""
    model: SegmentModelConfig = SegmentModelConfig()
    """The model predicts where a whole segment ends, and what it earns."""
    planner: PlannerConfig = PlannerConfig(
        horizon=3,
        candidates=32,
        elites=6,
        iterations=2,
        discount=None,
        initial_std=0.5,
        kept_elites=0,
        choose="mean",
    )
    """CEM searches over subgoals. With 0 iterations, the high-level actor's proposal stands."""
    warmup_steps: StepsOrZero = 1_000
    low_relabel: Fraction = 0.5
    hindsight: Fraction = 0.3
    stall_threshold: Fraction = 0.25
    """A segment that covers less than this fraction of its predicted distance is followed by a
    random subgoal, in evaluation too."""
    explore_fraction: Fraction = 0.5
    """This fraction of the training episodes seek novelty, and not the task's reward."""
    novelty: Literal["rarity", "disagreement"] = "rarity"
    """Novelty is how rarely a position has been visited, or how far the model's members differ."""
    goal_relabel_prob: Fraction = 0.75
    """With this probability, a segment gets another's task goal, and the model's reward."""
    priority_exponent: Fraction = 0.5
    """A segment is replayed in proportion to the rarity of its end, raised to this power."""
    relabels_per_step: Rate = 0.3
    """This many stored segments have their subgoal corrected in place for each decision."""
    fourier_features: Count = 16
    """The high level's networks read the sine and cosine of the position at this many random
    frequencies, which helps them to resolve it."""
    fourier_scale: Positive = 1.5
    """The random frequencies have this standard deviation, in radians for each subgoal range."""

    def __post_init__(self) -> None:
        super().__post_init__()
        of_contexts = "explore_sampler", "eval_sampler", "train_sampler", "critic_hook"
        for name in (*of_contexts, "redraw_when", "encoder"):
            require(not getattr(self.high, name), f"the planner takes no high.{name}. Use hiro")
        require(
            self.model.members > 1 or self.novelty == "rarity",
            "one member cannot disagree: raise model.members, or set novelty to rarity",
        )
