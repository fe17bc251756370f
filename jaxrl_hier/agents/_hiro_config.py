"""Settings of HIRO. The defaults are those of the `hiro` preset."""

import dataclasses
import math
from typing import Literal

import numpy as np

from jaxrl_hier._errors import require, require_fraction, require_non_negative, require_positive
from jaxrl_hier.agents._bonus import BonusConfig
from jaxrl_hier.agents._goals import GoalConfig
from jaxrl_hier.agents._level import LevelConfig
from jaxrl_hier.agents._representation import RepresentationConfig
from jaxrl_hier.agents._task import TaskConfig
from jaxrl_hier.core import Reference

_LEVEL = LevelConfig(hidden=(64, 64), batch_size=128, actor_lr=3e-4, huber_delta=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HierarchyConfig(GoalConfig, TaskConfig):
    """Settings that the two-level agents share."""

    low: LevelConfig = dataclasses.replace(
        _LEVEL, discount=0.98, updates_per_step=0.2, reward_scale=10.0, noise=0.2
    )
    """The level that acts in the environment, toward a subgoal."""
    high: LevelConfig = dataclasses.replace(
        _LEVEL,
        discount=0.98,
        tau=0.02,
        updates_per_step=0.04,
        saturation_weight=0.2,
        reward_scale=0.1,
        noise=0.4,
    )
    """The level that sets subgoals. Its transitions are segments, and so are its discounts."""
    goal_space: tuple[int, ...] | Reference | None = None
    """Indices into the state, a function `obs -> [D]`, or `learned`. None: `achieved_goal`, else
    the state."""
    representation: RepresentationConfig = RepresentationConfig()
    """How a `learned` goal space learns."""
    warmup_steps: int = 5_000
    """Steps to collect before the first update. At least one segment for each copy."""
    period: int = 10
    """Steps for which a subgoal stands."""
    subgoal_range: float | tuple[float, ...] | None = None
    """Half-width of the box of subgoals. None: measured during the warm-up."""
    subgoal_center: float | tuple[float, ...] | None = None
    """Centre of that box. None: 0 for relative goals, the warm-up's mean for absolute ones."""
    relabel: Literal["correction", "fun", "none"] = "correction"
    """The subgoal that the high level learns from: off-policy corrected, FuN-style or as stored."""
    candidates: int = 10
    """Subgoals that the off-policy correction scores for each segment."""
    low_relabel: float = 0.0
    """Share of the low level's rows whose subgoal is swapped for another row's position."""
    hindsight: float = 0.0
    """Share of them, before any swap, whose subgoal becomes the place where their segment ended."""
    bootstrap_goal: Literal["carried", "new"] = "carried"
    """The subgoal that the low level's critic looks ahead to at a segment's end."""
    failure_penalty: float = 2.0
    """What the low level loses when it ends an episode that the task would rather continue."""

    def __post_init__(self) -> None:
        GoalConfig.__post_init__(self)
        TaskConfig.__post_init__(self)
        require_positive(self, "period", "subgoal_range")
        require_non_negative(self, "failure_penalty")
        require_fraction(self, "low_relabel", "hindsight")
        require(
            self.goal_space != "learned" or (self.subgoal_range and self.relative_goals),
            "a learned goal_space moves, so it needs a subgoal_range and relative_goals",
        )
        require(self.candidates >= 2, f"candidates must be 2 or more, got {self.candidates}")
        require(
            all(map(math.isfinite, np.ravel(self.subgoal_center or 0))),
            f"subgoal_center must be finite, got {self.subgoal_center}",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIROConfig(HierarchyConfig):
    """Settings of HIRO."""

    curiosity: BonusConfig | None = None
    """A bonus on top of the task's reward, for the high level. Giving any of its settings, such as
    curiosity.weight, turns it on. `train ppo-curiosity --help` lists them."""
