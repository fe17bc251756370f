"""What the two agents whose high level learns from segments share: HIRO and HIROPlan."""

import dataclasses
from typing import Annotated, Literal

import jax

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import Bound, Finite, NonNegative, StepsOrZero
from jaxrl_hier.agents._hiro.level import SMALL_LEVEL, OffPolicyConfig
from jaxrl_hier.agents._hiro.low_level import LowLevel, LowLevelConfig, LowLevelPolicy
from jaxrl_hier.agents._hiro.representation import Representation, RepresentationConfig
from jaxrl_hier.agents._parts.checks import Unused, unused, within
from jaxrl_hier.agents._parts.pace import Pace, PaceConfig
from jaxrl_hier.agents._parts.preprocessing import PreprocessingConfig, Preprocessor
from jaxrl_hier.core import EnvSpec, Reference, Segment
from jaxrl_hier.hierarchy import relabel_subgoals


@dataclasses.dataclass(frozen=True, kw_only=True)
class HierarchyConfig(LowLevelConfig, PreprocessingConfig, PaceConfig):
    """Settings of two levels that both learn."""

    high: OffPolicyConfig = dataclasses.replace(
        SMALL_LEVEL,
        discount=0.98,
        tau=0.02,
        updates_per_step=0.04,
        saturation_weight=0.2,
        reward_scale=0.1,
        noise=0.4,
    )
    """The high level sets subgoals. Each of its transitions is a whole segment."""
    goal_space: tuple[int, ...] | Reference | None = None
    """Subgoals refer to these entries of the state, to the output of a function `obs -> [D]`, or to
    a `learned` embedding. None takes `achieved_goal`, or else the whole state."""
    representation: RepresentationConfig = RepresentationConfig()
    """These settings apply when the goal space is `learned`."""
    relative_goals: bool = True
    """Subgoals are displacements from the present position, and not points."""
    subgoal_center: Finite | tuple[Finite, ...] | None = None
    """The box of subgoals has this centre. None is 0 for relative goals, and for absolute ones the
    mean position during the warm-up."""
    relabel: Literal["correction", "fun", "none"] = "correction"
    """The high level learns from subgoals that are off-policy corrected, FuN-style or as stored."""
    candidates: Annotated[int, Bound(2, 1_000_000)] = 10
    """The off-policy correction scores this many subgoals for each segment."""
    candidate_std: NonNegative = 0.5
    """The correction's candidates have this standard deviation around the achieved subgoal, in
    half-widths of the box of subgoals."""
    warmup_steps: StepsOrZero = 5_000
    """So many decisions, and at least a segment in each environment, precede the first update."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.goal_space != "learned" or self.relative_goals,
            "a learned goal_space moves, so it needs relative_goals",
        )


def make_low_level(
    config: HierarchyConfig, spec: EnvSpec, preprocessor: Preprocessor, pace: Pace
) -> LowLevel:
    representation = None
    if config.goal_space == "learned":
        representation = Representation(config.representation, preprocessor, pace, config.period)
    return LowLevel(
        config,
        spec,
        preprocessor,
        pace,
        task_discount=config.high.discount,
        representation=representation,
        relative=config.relative_goals,
        center=config.subgoal_center,
    )


def corrected_subgoals(
    config: HierarchyConfig,
    low: LowLevel,
    policy: LowLevelPolicy,
    segments: Segment,
    key: jax.Array,
) -> jax.Array:
    """Return the subgoals `[B, D]` that explain the segments' actions under the current policy."""
    return relabel_subgoals(
        key,
        segments,
        low.actor(policy),
        low.goal_space(policy),
        method=config.relabel,
        candidates=config.candidates,
        candidate_std=config.candidate_std,
        action_scale=low.action_scale,
    )


def unused_by_hierarchy(config: HierarchyConfig, low: LowLevel) -> Unused:
    of_correction, learned = ("candidates", "candidate_std"), low.representation
    return {
        **low.unused(),
        **unused("representation", unless=learned, needs="goal_space set to learned"),
        **within("representation", learned.unused() if learned else {}),
        **unused(*of_correction, unless=config.relabel == "correction", needs="the correction"),
    }
