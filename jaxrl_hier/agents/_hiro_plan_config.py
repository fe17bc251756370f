"""Settings of the agent that plans over subgoals. The defaults are those of `hiro-plan`."""

import dataclasses
from typing import Literal

from jaxrl_hier._errors import require, require_fraction, require_non_negative, require_positive
from jaxrl_hier.agents._hiro_config import HierarchyConfig
from jaxrl_hier.agents._level import LevelConfig
from jaxrl_hier.agents._planner import PlannerConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentModelConfig:
    """Settings of the model of whole segments."""

    members: int = 3
    """Networks that predict the next state, each from minibatches of its own."""
    hidden: tuple[int, ...] = (64, 64)
    """Widths of their hidden layers, and of the reward's network."""
    batch_size: int = 128
    """Segments for each member in a gradient step."""
    lr: float = 2e-3
    """Adam's step size."""
    updates_per_step: float = 0.2
    """Gradient steps for each environment step."""

    def __post_init__(self) -> None:
        require_positive(self, "members", "hidden", "batch_size", "lr", "updates_per_step")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIROPlanConfig(HierarchyConfig):
    """Settings of the agent that plans over subgoals."""

    low: LevelConfig = dataclasses.replace(
        HierarchyConfig.low, discount=0.95, tau=0.02, actor_lr=1e-3, updates_per_step=0.6
    )
    """The level that acts in the environment, toward a subgoal."""
    high: LevelConfig = dataclasses.replace(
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
    """Each of the two guides, the task's and curiosity's, that propose and value plans."""
    model: SegmentModelConfig = SegmentModelConfig()
    """The model of whole segments."""
    planner: PlannerConfig = PlannerConfig(
        horizon=3,
        candidates=32,
        elites=6,
        iterations=2,
        discount=0.97,
        initial_std=0.5,
        kept_elites=0,
    )
    """The search over subgoals. With 0 iterations the high actor's proposal stands."""
    warmup_steps: int = 1_000
    """Steps to collect before the first update. At least one segment for each copy."""
    low_relabel: float = 0.5
    """Share of the low level's rows whose subgoal is swapped for another row's position."""
    hindsight: float = 0.3
    """Share of them, before any swap, whose subgoal becomes the place where their segment ended."""
    stall: float = 0.25
    """A segment that covers less than this share of its forecast distance is followed by a random
    subgoal, in evaluation too."""
    curious_share: float = 0.5
    """Share of the training episodes that seek novelty, and not the reward."""
    novelty: Literal["rarity", "disagreement"] = "rarity"
    """How seldom a position has been visited, or how far the model's members disagree there."""
    target_swap: float = 0.75
    """Share of the high level's rows that get another row's target, and the model's reward."""
    rare_first: float = 0.5
    """The high level replays a segment in proportion to its rarity, raised to this power."""
    relabels_per_step: float = 0.3
    """Stored segments whose subgoal is relabelled, in place, for each environment step."""
    waves: int = 16
    """Random sinusoids of the position, which help the high level's networks to resolve it."""
    wave_scale: float = 1.5
    """Their typical frequency, in radians for each half-width of the box of subgoals."""

    def __post_init__(self) -> None:
        HierarchyConfig.__post_init__(self)
        require_fraction(self, "stall", "curious_share", "target_swap", "rare_first")
        require_positive(self, "relabels_per_step", "wave_scale")
        require_non_negative(self, "waves")
        require(not self.planner.warm_start, "each plan starts from the guide's, not a warm_start")
        require(
            self.model.members > 1 or self.novelty == "rarity",
            "one member cannot disagree: raise model.members, or set novelty to rarity",
        )
