"""Settings of PlaNet. The defaults are those of the `planet` preset."""

import dataclasses
import math
from typing import Any

from jaxrl_hier import world_model
from jaxrl_hier._errors import (
    require,
    require_fraction,
    require_non_negative,
    require_positive,
    suggestion,
)
from jaxrl_hier.agents._planner import PlannerConfig
from jaxrl_hier.core import Reference, resolve
from jaxrl_hier.core._settings import Settings, build, merge
from jaxrl_hier.networks._head import WITH_DEVIATION, Output
from jaxrl_hier.networks._mlp import Activation
from jaxrl_hier.world_model._rssm import DynamicsKind

OBJECTIVES: dict[str, type] = {
    "divergence": world_model.Divergence,
    "global_prior": world_model.GlobalPrior,
    "overshooting": world_model.Overshooting,
    "l2": world_model.L2,
}
_DIVERGENCE = {"divergence": {"free_nats": 1.0}}
_BOUNDED = ("truncated_normal", "tanh_normal", "bernoulli")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The encoder and the latent dynamics."""

    dynamics: DynamicsKind = "rssm"
    """The RSSM, or its ablation with no belief, or the one with no noise. The last is trained by
    matching means, in place of the divergence."""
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
    width: float = 0.25
    """Multiplies the channels of the image encoder and decoder."""
    bits: int = 5
    """Depth to which pixels are reduced."""
    frame_channels: int | None = None
    """For frames stacked along the channels: those of one frame. Only the newest is predicted."""

    def __post_init__(self) -> None:
        require_positive(self, "stochastic", "belief", "hidden", "min_std", "embedding")
        require_positive(self, "vector_hidden", "width", "frame_channels")
        require(1 <= self.bits <= 8, f"bits must be from 1 to 8, got {self.bits}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """One head."""

    scale: float = 1.0
    """Weight of its negative log-likelihood in the loss."""
    hidden: tuple[int, ...] = (64,)
    """Widths of its hidden layers. An image's are those of its decoder instead."""
    output: Output = "normal"
    """normal, squared_error, truncated_normal, tanh_normal, deterministic or bernoulli."""
    std: float | None = 1.0
    """Deviation of the three normal outputs. None learns it."""
    bounds: tuple[float, float] = (-1.0, 1.0)
    """Of the truncated and tanh outputs."""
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
    noise: float = 0.3
    """Deviation of the exploration noise, in half-widths of the action box."""
    epsilon: float = 0.2
    """For discrete actions, the probability of exploring with a random one."""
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
    """Standardise vector observations."""
    normalize_rewards: bool = True
    """Standardise the reward head's targets."""
    model: ModelConfig = ModelConfig()
    planner: PlannerConfig = PlannerConfig()
    heads: dict[str, HeadConfig] = dataclasses.field(default_factory=HEADS.copy)
    """What the latent state predicts, by name. A new name, with a target, adds a head. The value
    scores the state in which a plan ends, unless its scale is 0."""
    gradient_heads: tuple[str, ...] = tuple(HEADS)
    """The heads that train the encoder and the dynamics. Any other trains only itself."""
    objectives: dict[str, dict[str, Any]] = dataclasses.field(default_factory=_DIVERGENCE.copy)
    """The other terms of the loss, by name, each with a `scale` (1 if left out) and its settings.
    Built in: divergence (free_nats), overshooting (distance, free_nats, stop_gradient),
    global_prior and l2. Any other name needs an `id`, which is a class as file.py:name."""

    def __post_init__(self) -> None:
        require_non_negative(self, "warmup_steps", "noise")
        require_positive(self, "update_every", "updates_per_step", "capacity", "batch_size", "lr")
        require_fraction(self, "epsilon")
        require_positive(self, "adam_epsilon", "max_gradient_norm")
        require(self.chunk_length >= 2, f"chunk_length must be 2 or more, got {self.chunk_length}")
        given = merge(_DIVERGENCE, self.objectives)
        object.__setattr__(self, "objectives", {x: _completed(x, own) for x, own in given.items()})
        object.__setattr__(self, "heads", HEADS | self.heads)
        self._check_heads()

        active = {name for name, own in self.objectives.items() if own["scale"]}
        divergences = {"global_prior", "overshooting"}
        require(
            self.model.dynamics != "deterministic" or not active & divergences,
            f"deterministic dynamics have no KL for {' or '.join(sorted(active & divergences))}",
        )
        require(
            self.heads["reward"].scale or active - divergences - {"divergence"},
            "nothing trains the reward head. Raise heads.reward.scale, or add objectives.l2",
        )

    def _check_heads(self) -> None:
        for name, head in self.heads.items():
            require(
                name in HEADS or head.target,
                f"there is no head {name}.{suggestion(name, HEADS)} A new one needs a target",
            )
            require(name not in HEADS or not head.target, f"heads.{name} has its own target")
            require(name not in self.objectives, f"{name} names both a head and an objective")
        for name in self.gradient_heads:
            require(name in self.heads, f"gradient_heads names {name}, but there is no such head")
        for name, setting in (("vector", "normalize"), ("reward", "normalize_rewards")):
            require(
                self.heads[name].output not in _BOUNDED or not getattr(self, setting),
                f"heads.{name} has a bounded output, so set {setting} to false",
            )
        require(
            self.planner.discount < 1 or not self.heads["value"].scale,
            "a value needs a planner.discount below 1. Lower that, or set heads.value.scale to 0",
        )


def make_objective(name: str, settings: Settings) -> Any:
    """Build an objective from its entry in `PlaNetConfig.objectives`."""
    require(
        ("id" in settings) != (name in OBJECTIVES),
        f"objectives.{name} is built in. Set its scale to 0, and give yours another name"
        if name in OBJECTIVES
        else f"there is no objective {name}.{suggestion(name, OBJECTIVES)} Yours needs an id",
    )
    cls = OBJECTIVES.get(name) or resolve(settings["id"])
    require(hasattr(cls, "loss"), f"objectives.{name}.id must name a class with a loss method")
    require(
        not {"id", "scale"} & set(_fields(cls)),
        f"objectives.{name} cannot have a field named id or scale. Its loss is scaled for it",
    )
    own = {key: value for key, value in settings.items() if key not in ("id", "scale")}
    if dataclasses.is_dataclass(cls):
        return build(cls, own, f"agent.objectives.{name}.")  # type: ignore[arg-type]
    require(not own, f"objectives.{name} is no dataclass, so it has no setting {', '.join(own)}")
    return cls()


def _fields(cls: Any) -> list[str]:
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [field.name for field in fields if field.init]


def _completed(name: str, settings: Settings) -> Settings:
    """Check an objective's settings, and fill in their defaults so that a run stores them."""
    objective, scale = make_objective(name, settings), settings.get("scale", 1.0)
    require(
        isinstance(scale, int | float) and 0 <= scale < math.inf,
        f"objectives.{name}.scale must be a number, 0 or more, got {scale!r}",
    )
    own = {field: getattr(objective, field) for field in _fields(objective)}
    return settings | own | {"scale": float(scale)}
