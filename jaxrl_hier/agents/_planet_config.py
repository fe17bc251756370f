"""Settings of PlaNet. The defaults are those of the `planet` preset."""

import dataclasses
from typing import Any, Literal

from jaxrl_hier._errors import require, require_fraction, require_non_negative, require_positive
from jaxrl_hier.agents._planner import PlannerConfig
from jaxrl_hier.agents._terms import OBJECTIVES, PLAN_OBJECTIVES, active
from jaxrl_hier.core import Reference
from jaxrl_hier.networks._head import WITH_DEVIATION, Output
from jaxrl_hier.networks._mlp import Activation
from jaxrl_hier.world_model._augmentation import AugmentKind
from jaxrl_hier.world_model._rssm import DynamicsKind

BOUNDED = ("truncated_gaussian", "squashed_gaussian", "bernoulli")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorldModelConfig:
    """The encoder and the latent dynamics."""

    dynamics: DynamicsKind = "rssm"
    """The RSSM, or its ablation with no belief, or the one with no noise. The last is trained by
    matching means, in place of the divergence."""
    members: int = 1
    """Dynamics in a bootstrap ensemble. They share the encoder and the heads."""
    stochastic: int = 16
    """Size of the stochastic state."""
    belief: int = 64
    """Size of the deterministic state."""
    hidden: tuple[int, ...] = (64,)
    """Widths of the layers before the GRU, the prior and the posterior."""
    min_std: float = 0.1
    """Floor on the stochastic state's deviation."""
    activation: Activation = "silu"
    """Of all hidden layers but convolutions."""
    embedding: int = 64
    """Size of the embedding of each image, and of the vector."""
    vector_hidden: tuple[int, ...] = (64,)
    """Widths of the vector encoder's hidden layers."""
    image_side: int | None = None
    """Larger frames are averaged down to this side, which must divide theirs, and stored so."""
    image_hidden: tuple[int, ...] | None = None
    """Widths of dense layers that read and predict the flattened frame. None: convolutions."""
    width: float = 0.25
    """Multiplies the channels of the convolutions."""
    bits: int = 5
    """Depth to which pixels are reduced, if they are not normalised."""
    frame_channels: int | None = None
    """For frames stacked along the channels: those of one frame. Only the newest is predicted."""
    compute: Literal["float32", "bfloat16"] = "float32"
    """The type in which the encoders, dynamics and heads compute, in training and in planning.
    Parameters, losses and scores stay float32. bfloat16 pays only where the hardware has it."""

    def __post_init__(self) -> None:
        require_positive(self, "stochastic", "belief", "hidden", "min_std", "embedding")
        require_positive(self, "vector_hidden", "width", "frame_channels", "members")
        require_positive(self, "image_hidden")
        require(self.image_side is None or self.image_side >= 16, "image_side must be 16 or more")
        require(1 <= self.bits <= 8, f"bits must be from 1 to 8, got {self.bits}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """One head."""

    scale: float = 1.0
    """Weight of its negative log-likelihood in the loss."""
    hidden: tuple[int, ...] = (64,)
    """Widths of its hidden layers. An image's are those of its decoder instead."""
    output: Output = "gaussian"
    """gaussian, squared_error, truncated_gaussian, squashed_gaussian, deterministic or
    bernoulli."""
    std: float | None = 1.0
    """Deviation of the three Gaussian outputs. None learns it."""
    bounds: tuple[float, float] = (-1.0, 1.0)
    """Of the truncated and squashed outputs."""
    frozen: bool = False
    """Keep all its layers as they start."""
    target: Reference | None = None
    """For a head of your own, a function `world_model.Batch -> [T, B, ...]`."""

    def __post_init__(self) -> None:
        require_non_negative(self, "scale")
        require_positive(self, "hidden", "std")
        require(self.bounds[0] < self.bounds[1], f"bounds must be low and high, got {self.bounds}")
        require(self.std == 1 or self.output in WITH_DEVIATION, f"{self.output} has no std")
        require(
            self.output != "deterministic" or not self.scale,
            "a deterministic output has no likelihood. Set its scale to 0, and train it by an "
            "objective, such as objectives.l2",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    """The augmentation of frames."""

    kind: AugmentKind = "shift"
    """Paste the middle on black, or cut a window from the mirrored frame."""
    pad: int = 3
    """The furthest move, in pixels."""
    per_frame: bool = True
    """Draw an offset for each frame and tell the decoder of it. Otherwise one for each chunk."""
    views: int = 1
    """With 2, a batch is half as many chunks, each augmented twice."""

    def __post_init__(self) -> None:
        require_positive(self, "pad")
        require(self.views in (1, 2), f"views must be 1 or 2, got {self.views}")


HEADS = {
    "image": HeadConfig(),
    "vector": HeadConfig(scale=100.0),
    "reward": HeadConfig(scale=100.0),
    "continues": HeadConfig(scale=100.0, output="bernoulli"),
    "value": HeadConfig(scale=10.0),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlaNetConfig:
    """Settings of PlaNet."""

    warmup_steps: int = 250
    """Decisions taken at random before the first update."""
    update_every: int = 50
    """Decisions, over all copies, between two bursts of updates."""
    updates_per_step: float = 1.0
    """Gradient steps for each decision."""
    count_repeats: bool = False
    """Let the three settings above count simulator steps rather than decisions."""
    noise: float = 0.15
    """Deviation of the exploration noise, in half-widths of the action box."""
    epsilon: float = 0.2
    """For discrete actions, the probability of exploring with a random one."""
    random_share: float = 0.0
    """The chance that a decision after the warm-up is random too."""
    random_hold: float = 0.0
    """The chance that any random action is held for one more decision, and so on. Held actions
    go where the model is too wary to plan."""
    capacity: int = 200_000
    """Observations in the replay buffer."""
    batch_size: int = 32
    """Chunks in each gradient step."""
    chunk_length: int = 16
    """Observations in a chunk."""
    lr: float = 1e-3
    """Adam's step size."""
    adam_epsilon: float = 1e-4
    """Added to Adam's denominator."""
    max_gradient_norm: float = 1000.0
    """Gradients are scaled down to this norm."""
    normalize: bool = True
    """Standardise the vector. From an image, take the mean image and divide by one spread."""
    normalize_rewards: bool = True
    """Standardise the targets of the reward head, and of the signals' heads."""
    state_parts: tuple[str, ...] | None = None
    """The entries of a Dict observation that the model sees. None: all."""
    sample_states: bool = False
    """Draw the latent states while acting and planning. Otherwise follow their means."""
    model: WorldModelConfig = WorldModelConfig()
    planner: PlannerConfig = PlannerConfig()
    heads: dict[str, HeadConfig] = dataclasses.field(default_factory=HEADS.copy)
    """What the latent state predicts, by name. A new name adds a head, with a target or for one of
    env.signals. The value scores the state in which a plan ends, unless its scale is 0."""
    gradient_heads: tuple[str, ...] = tuple(HEADS)
    """The heads that train the encoder and the dynamics. Any other trains only itself."""
    objectives: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """The other terms of the loss, by name, each with a `scale` (1 if left out) and its settings.
    Built in: divergence, global_prior, overshooting, latent_prior, embedding_l2, cpc, inverse, l2
    and ranking. Any other name needs an `id`, which is a class as file.py:name."""
    plan_objectives: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """The terms of a plan's score, in the same way. A `greedy_scale` replaces the scale when
    evaluating. Built in: return, disagreement, command and driving."""
    augment: AugmentConfig | None = None
    """Jitter the training frames. Giving any of its settings turns it on: kind (translate or
    shift), pad, per_frame and views."""

    def __post_init__(self) -> None:
        require_non_negative(self, "warmup_steps", "noise")
        require_positive(self, "update_every", "updates_per_step", "capacity", "batch_size", "lr")
        require_fraction(self, "epsilon", "random_share", "random_hold")
        require_positive(self, "adam_epsilon", "max_gradient_norm")
        require(self.chunk_length >= 2, f"chunk_length must be 2 or more, got {self.chunk_length}")
        require(self.batch_size % self._views == 0, "two augment.views need an even batch_size")
        object.__setattr__(self, "objectives", OBJECTIVES.completed(self.objectives))
        object.__setattr__(self, "plan_objectives", PLAN_OBJECTIVES.completed(self.plan_objectives))
        object.__setattr__(self, "heads", HEADS | self.heads)
        self._check_heads()
        self._check_objectives()

    @property
    def _views(self) -> int:
        return self.augment.views if self.augment else 1

    def _check_heads(self) -> None:
        for name, head in self.heads.items():
            require(name not in HEADS or not head.target, f"heads.{name} has its own target")
            require(name not in self.objectives, f"{name} names both a head and an objective")
        for name, setting in (
            ("vector", "normalize"),
            ("image", "normalize"),
            ("reward", "normalize_rewards"),
        ):
            require(
                self.heads[name].output not in BOUNDED or not getattr(self, setting),
                f"heads.{name} has a bounded output, so set {setting} to false",
            )
        require(
            self.planner.discount < 1 or not self.heads["value"].scale,
            "a value needs a planner.discount below 1. Lower that, or set heads.value.scale to 0",
        )

    def _check_objectives(self) -> None:
        losses = set(active(self.objectives))
        collecting, greedy = (active(self.plan_objectives, greedy=x) for x in (False, True))
        require(collecting and greedy, "some of plan_objectives needs a scale, and a greedy_scale")
        scores = {*collecting, *greedy}

        need_kl = losses & {"global_prior", "overshooting"}
        if "latent_prior" in losses and not self.objectives["latent_prior"]["marginal"]:
            need_kl.add("latent_prior")
        require(
            self.model.dynamics != "deterministic" or not need_kl,
            f"deterministic dynamics have no KL for {' or '.join(sorted(need_kl))}",
        )
        require(
            "disagreement" not in scores or self.model.members > 1,
            "plan_objectives.disagreement needs model.members of 2 or more",
        )
        require(
            "ranking" not in losses
            or self.objectives["ranking"]["pairs"] != "two_view"
            or self._views == 2,
            "ranking's two_view pairs need augment.views of 2",
        )
        if self.heads["reward"].scale or "l2" in losses or losses - set(OBJECTIVES.built_in):
            return
        require(
            "ranking" in losses,
            "nothing trains the reward head. Raise heads.reward.scale, or add objectives.l2",
        )
        uncalibrated = "ranking alone leaves rewards uncalibrated, so raise heads.reward.scale or"
        require(not self.heads["continues"].scale, f"{uncalibrated} set heads.continues.scale to 0")
        require(not scores & {"command", "driving"}, f"{uncalibrated} drop the driving objective")
