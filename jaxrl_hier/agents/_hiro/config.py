"""Settings of the two-level agents. The defaults are those of presets `hiro` and `hiro-plan`."""

import dataclasses
import math
from typing import Literal

import numpy as np

from jaxrl_hier._errors import (
    require,
    require_fraction,
    require_non_negative,
    require_positive,
    require_unused,
)
from jaxrl_hier.agents._common.bonus import BonusConfig
from jaxrl_hier.agents._common.planner import PlannerConfig
from jaxrl_hier.agents._off_policy.config import OffPolicyConfig
from jaxrl_hier.agents._off_policy.goals import GoalConfig, require_reward
from jaxrl_hier.agents._off_policy.preprocessing import PreprocessingConfig
from jaxrl_hier.agents._off_policy.schedule import ScheduleConfig
from jaxrl_hier.core import OptimizerConfig, Reference
from jaxrl_hier.hierarchy._hindsight import Strategy
from jaxrl_hier.networks._mlp import Activation
from jaxrl_hier.planning import JourneyConfig

_LEVEL = OffPolicyConfig(hidden=(64, 64), batch_size=128, actor_lr=3e-4, huber_delta=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RepresentationConfig:
    """Settings of a learned goal space. The defaults are the paper's."""

    size: int = 2
    """The learned goal space has this many dimensions."""
    hidden: tuple[int, ...] = (100, 100)
    """The hidden layers of the state's embedding have these widths."""
    action_hidden: tuple[int, ...] = (400, 300)
    """The hidden layers of the actions' embedding have these widths."""
    activation: Activation = "relu"
    """The hidden layers of both embeddings have this activation."""
    layer_norm: bool = False
    """Normalise each hidden layer of both embeddings."""
    frozen: bool = False
    """Keep the embeddings as they start, or as `init_from` loads them."""
    lr: float = 1e-4
    """The embeddings are trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the embeddings."""
    batch_size: int = 100
    """Each gradient step takes this many segments."""
    updates_per_step: float = 1.0
    """The embeddings take this many gradient steps for each environment step."""
    bank: int = 1024
    """Predictions are contrasted with this many recent embeddings."""
    discount: float = 0.99
    """With this probability, the step to predict lies beyond any given step of a segment."""
    masked_dims: tuple[int, ...] = ()
    """Both embeddings see these entries of the state as 0, such as the time."""

    def __post_init__(self) -> None:
        require_positive(self, "size", "hidden", "action_hidden", "lr", "updates_per_step")
        require_fraction(self, "discount")
        require(2 <= self.batch_size <= self.bank, "batch_size must be between 2 and bank")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HierarchyConfig(GoalConfig, PreprocessingConfig, ScheduleConfig):
    """Settings that the two-level agents share."""

    low: OffPolicyConfig = dataclasses.replace(
        _LEVEL, discount=0.98, updates_per_step=0.2, reward_scale=10.0, noise=0.2
    )
    """The low level acts in the environment, toward a subgoal."""
    high: OffPolicyConfig = dataclasses.replace(
        _LEVEL,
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
    warmup_steps: int = 5_000
    """This many steps, and at least a segment in each environment, precede the first update."""
    period: int = 10
    """The high level sets a new subgoal every so many steps. This is the paper's c."""
    subgoal_range: float | tuple[float, ...] | None = None
    """The box of subgoals has this half-width. None measures it during the warm-up."""
    subgoal_center: float | tuple[float, ...] | None = None
    """The box of subgoals has this centre. None is 0 for relative goals, and for absolute ones the
    mean position during the warm-up."""
    relabel: Literal["correction", "fun", "none"] = "correction"
    """The high level learns from subgoals that are off-policy corrected, FuN-style or as stored."""
    candidates: int = 10
    """The off-policy correction scores this many subgoals for each segment."""
    candidate_std: float = 0.5
    """The correction's candidates have this standard deviation around the achieved subgoal, in
    half-widths of the box of subgoals."""
    low_relabel: float = 0.0
    """This fraction of low-level samples get a subgoal that leads to another sample's position."""
    hindsight: float = 0.0
    """This fraction of low-level samples get the subgoal that leads to where their segment ended,
    as in hindsight experience replay. `low_relabel` applies afterwards."""
    hindsight_goals: Strategy = "final"
    """Hindsight aims at the segment's `final` position, at a `future` one of the segment, or at a
    `random` one of another segment."""
    bootstrap_goal: Literal["carried", "new"] = "carried"
    """At a segment's end, the low level's critic bootstraps under the carried or new subgoal."""
    failure_penalty: float = 2.0
    """The low level loses this much when it ends an episode that would have paid to continue."""

    def __post_init__(self) -> None:
        GoalConfig.__post_init__(self)
        ScheduleConfig.__post_init__(self)
        require_positive(self, "period", "subgoal_range")
        require(
            not (self.low.store_when and self.hindsight),
            "hindsight draws steps that low.store_when has not seen, so set hindsight to 0",
        )
        require_non_negative(self, "failure_penalty", "candidate_std")
        require(
            not (self.low.train_sampler and self.reward == "task"),
            "low.train_sampler needs a reward that can be recomputed for a new subgoal, not task",
        )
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

    high_reward: Reference = "task"
    """The high level's reward for a segment is `task`, `distance` or `progress` toward its goal, or
    a function `(position, subgoal, task_reward, next_position, context) -> (reward, discount)`."""
    curiosity: BonusConfig | None = None
    """Add a curiosity bonus to the high level's reward. Giving any of its settings, such as
    curiosity.weight, turns it on. `train ppo-curiosity --help` lists them."""
    stall_threshold: float = 0.0
    """If a segment at the pace of its last step would cover less than this fraction of the way to
    its subgoal, the next subgoal is random, in evaluation too. That frees a body from a wall."""

    def __post_init__(self) -> None:
        HierarchyConfig.__post_init__(self)
        require_fraction(self, "stall_threshold")
        require_reward("high_reward", self.high_reward)
        require(
            self.goal_space != "learned" or self.high_reward not in ("distance", "progress"),
            "the task's goal is not a point of a learned goal_space, so choose another high_reward",
        )
        require(
            not (self.high.train_sampler and self.high_reward == "task"),
            "high.train_sampler needs a high_reward that can be recomputed for a new goal",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentModelConfig:
    """Settings of the model of whole segments."""

    members: int = 3
    """This many networks predict where a segment ends, each from minibatches of its own."""
    hidden: tuple[int, ...] = (64, 64)
    """The hidden layers of the members and of the reward's network have these widths."""
    batch_size: int = 128
    """Each member takes this many segments in a gradient step."""
    lr: float = 2e-3
    """The model is trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the model."""
    updates_per_step: float = 0.2
    """The model takes this many gradient steps for each environment step."""

    def __post_init__(self) -> None:
        require_positive(self, "members", "hidden", "batch_size", "lr", "updates_per_step")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIROPlanConfig(HierarchyConfig):
    """Settings of the agent that plans over subgoals."""

    low: OffPolicyConfig = dataclasses.replace(
        HierarchyConfig.low, discount=0.95, tau=0.02, actor_lr=1e-3, updates_per_step=0.6
    )
    """The low level acts in the environment, toward a subgoal."""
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
        discount=0.97,
        initial_std=0.5,
        kept_elites=0,
    )
    """CEM searches over subgoals. With 0 iterations, the high-level actor's proposal stands."""
    warmup_steps: int = 1_000
    """This many steps, and at least a segment in each environment, precede the first update."""
    low_relabel: float = 0.5
    """This fraction of low-level samples get a subgoal that leads to another sample's position."""
    hindsight: float = 0.3
    """This fraction of low-level samples get the subgoal that leads to where their segment ended,
    as in hindsight experience replay. `low_relabel` applies afterwards."""
    stall_threshold: float = 0.25
    """A segment that covers less than this fraction of its predicted distance is followed by a
    random subgoal, in evaluation too."""
    explore_fraction: float = 0.5
    """This fraction of the training episodes seek novelty, and not the task's reward."""
    novelty: Literal["rarity", "disagreement"] = "rarity"
    """Novelty is how rarely a position has been visited, or how far the model's members differ."""
    goal_relabel_prob: float = 0.75
    """With this probability, a segment gets another's task goal, and the model's reward."""
    priority_exponent: float = 0.5
    """A segment is replayed in proportion to the rarity of its end, raised to this power."""
    relabels_per_step: float = 0.3
    """This many stored segments have their subgoal corrected in place for each environment step."""
    fourier_features: int = 16
    """The high level's networks read the sine and cosine of the position at this many random
    frequencies, which helps them to resolve it."""
    fourier_scale: float = 1.5
    """The random frequencies have this standard deviation, in radians for each subgoal range."""

    def __post_init__(self) -> None:
        HierarchyConfig.__post_init__(self)
        require_fraction(self, "stall_threshold", "explore_fraction")
        require_fraction(self, "goal_relabel_prob", "priority_exponent")
        require_positive(self, "relabels_per_step", "fourier_scale")
        require_non_negative(self, "fourier_features")
        for name in (
            "explore_sampler",
            "eval_sampler",
            "train_sampler",
            "critic_hook",
            "redraw_when",
        ):
            require(not getattr(self.high, name), f"the planner takes no high.{name}. Use hiro")
        require(
            not (self.convolutions or self.high.encoder),
            "the planner's model predicts a vector, so it takes no convolutions or high.encoder",
        )
        require(not self.planner.warm_start, "each plan starts from the actor's, not a warm_start")
        require(
            self.model.members > 1 or self.novelty == "rarity",
            "one member cannot disagree: raise model.members, or set novelty to rarity",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIROExploreConfig(HierarchyConfig):
    """Settings of the agent that walks a graph of cells."""

    low: OffPolicyConfig = dataclasses.replace(
        HierarchyConfig.low, discount=0.95, tau=0.02, actor_lr=1e-3, updates_per_step=0.2
    )
    """The low level walks toward a subgoal, blind to its position."""
    high: OffPolicyConfig = dataclasses.replace(HierarchyConfig.high, capacity=20_000)
    """No high level learns. Only `capacity`, the number of segments kept for hindsight, applies."""
    journey: JourneyConfig = JourneyConfig()
    """These settings say how targets are chosen and paths followed."""
    warmup_steps: int = 2_000
    """This many steps, and at least a segment in each environment, precede the first update."""
    practice_steps: int = 10_000
    """After the warm-up, the walker follows random subgoals for this many steps."""
    cell_size: float | tuple[float, ...] | None = None
    """A cell has this side in each dimension. A quarter to a half of the narrowest corridor is
    good. Sides beyond the goal space's dimensions are ignored. None measures it in the practice."""
    cell_steps: float = 10.0
    """A measured cell is as wide as this many of the walker's longest steps."""
    nodes: int = 2_048
    """The graph has room for this many cells, visited ones and their neighbours."""
    routes: int = 16
    """If the start and the goal never change, this many ways to the goal are kept and compared.
    With 1, it always takes the direct way."""
    half_life_steps: int = 100_000
    """The edges' successes and failures are halved in this many steps."""
    explore_fraction: float = 0.5
    """This fraction of the training episodes explore from the start. The others do so once they
    have reached the goal."""
    low_relabel: float = 0.5
    """This fraction of low-level samples get a subgoal that leads to another sample's position."""
    hindsight: float = 0.3
    """This fraction of low-level samples get the subgoal that leads to where their segment ended,
    as in hindsight experience replay. `low_relabel` applies afterwards."""

    def __post_init__(self) -> None:
        HierarchyConfig.__post_init__(self)
        require_positive(self, "cell_size", "cell_steps", "nodes", "routes", "half_life_steps")
        require_non_negative(self, "practice_steps")
        require_fraction(self, "explore_fraction")
        unused = "relabel", "candidates", "candidate_std", "representation", "subgoal_center"
        require_unused(self, *unused, unless=False, needs="a high level that learns. Use hiro")
        require(
            dataclasses.replace(self.high, capacity=20_000) == HIROExploreConfig.high,
            "no high level learns, so only high.capacity can be set",
        )
        require(
            self.relative_goals and self.goal_space != "learned",
            "the graph needs relative_goals, and a goal_space that is not learned",
        )
