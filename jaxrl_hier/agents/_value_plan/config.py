"""Settings of the agent of TD-MPC2's family."""

import dataclasses
from typing import Annotated, Literal

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Bound,
    Depth,
    Few,
    Fraction,
    Interval,
    NonNegative,
    Positive,
    Rate,
    Steps,
    StepsOrZero,
    Widths,
)
from jaxrl_hier.actor_critic import SACUpdateConfig
from jaxrl_hier.actor_critic._off_policy import Reduction, Tau
from jaxrl_hier.actor_critic._sac import Entropy
from jaxrl_hier.agents._parts.bonus import BonusConfig
from jaxrl_hier.agents._parts.flat import FlatConfig
from jaxrl_hier.agents._parts.planner import PlannerConfig
from jaxrl_hier.agents._value_plan.keypoints import KeypointConfig
from jaxrl_hier.agents._value_plan.model import (
    LatentModelConfig,
)
from jaxrl_hier.core import (
    Reference,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValuePlanConfig(FlatConfig, SACUpdateConfig):
    """Settings of the agent of TD-MPC2's family. The defaults are those of preset `value-plan`."""

    model: LatentModelConfig = LatentModelConfig()
    """The model predicts the next features, the reward and any end. It alone trains any encoder."""
    planner: PlannerConfig = PlannerConfig(
        horizon=3,
        iterations=2,
        candidates=48,
        policy_candidates=16,
        elites=8,
        discount=None,
        initial_std=None,
        min_std=0.1,
        kept_elites=0,
        noise_color=0.0,
    )
    """CEM searches over sequences of actions, from the actor's rollouts to the critics' value."""
    imagined_fraction: Fraction = 0.5
    """This fraction of the critics' batch is imagined: the actor's steps in the model, from real
    states."""
    imagined_depth: Annotated[int, Bound(0, 10_000)] = 0
    """An imagined transition begins up to this many of the actor's steps from a real state."""
    pessimism: NonNegative = 1.0
    """An imagined step beyond `planner.support` loses this many normalised rewards for each
    multiple of the allowed disagreement by which it exceeds that, up to 5."""
    unit_vectors: bool = False
    """Find the entries that always make a unit vector, such as a sine and its cosine or a
    quaternion, and keep the model's predictions of them at that length."""
    n_step: Few | Literal["auto"] = 1  # type: ignore[assignment]
    """A target sums this many rewards. `auto` is up to 5, while the state stays near to where it
    began."""
    keypoints: KeypointConfig | None = None
    """See each image as keypoints and their movements, in place of an encoder that the model
    trains. Giving any of its settings, such as keypoints.count, turns it on."""
    curiosity: BonusConfig | None = BonusConfig(weight=0.2)
    """A curiosity bonus is added to the task's reward. None turns it off."""
    curiosity_steps: Steps | None = 50_000

    algorithm: Reference = "sac"
    discount: Fraction = 0.985
    actor_lr: Positive = 5e-4
    critic_lr: Positive = 1e-3
    tau: Tau = 0.05
    critic_reduction: Reduction = "auto"
    huber_delta: Positive | None = None
    target_entropy: Entropy = -0.25
    critic_hidden: Widths | None = (128,)
    critic_blocks: Depth = 1
    layer_norm: bool = True
    batch_size: BatchSize = 128
    updates_per_step: Rate = 2.0
    noise: NonNegative | tuple[NonNegative, ...] = 0.0
    store_frames_once: bool = True
    warmup_steps: StepsOrZero = 2_500
    update_every: Interval = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.planner.policy_candidates, "planner.policy_candidates must be 1 or more")
        for name, is_on in ("model.gated", self.model.gated), ("unit_vectors", self.unit_vectors):
            require(self.normalize or not is_on, f"{name} needs normalize to be true")
        if self.keypoints:
            require(self.store_frames_once, "keypoints needs store_frames_once")
            for name in ("encoder", "random_shift"):
                require(not getattr(self, name), f"{name} needs keypoints to be null")

    @property
    def window_length(self) -> int:
        """A target sums at most this many rewards."""
        return 5 if self.n_step == "auto" else self.n_step

    @property
    def encodes_grids(self) -> bool:
        """Keypoints are the only encoder then, and leave any grid in the vector."""
        return super().encodes_grids and not self.keypoints
