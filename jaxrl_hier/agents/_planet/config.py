"""Settings of PlaNet. The defaults are those of the `planet-search` preset."""

import dataclasses
from typing import Annotated, Any, Literal, get_args

import jax

from jaxrl_hier._errors import UsageError, require, require_at_most
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Bound,
    Checked,
    Count,
    Few,
    Fraction,
    Interval,
    NonNegative,
    Positive,
    Rate,
    Size,
    Steps,
    StepsOrZero,
    Widths,
)
from jaxrl_hier._settings.references import is_reference
from jaxrl_hier.actor_critic import SACUpdateConfig
from jaxrl_hier.actor_critic._off_policy import Reduction, Tau
from jaxrl_hier.actor_critic._sac import Entropy
from jaxrl_hier.agents._parts.pace import MOST_AT_ONCE
from jaxrl_hier.agents._parts.planner import PlannerConfig
from jaxrl_hier.agents._planet.objectives import OBJECTIVES, PLAN_OBJECTIVES, active, needing
from jaxrl_hier.core import OptimizerConfig, Reference
from jaxrl_hier.networks._head import WITH_DEVIATION, Output
from jaxrl_hier.networks._image_layers import ImageLayers
from jaxrl_hier.networks._mlp import Activation
from jaxrl_hier.world_model._augmentation import AugmentKind
from jaxrl_hier.world_model._rssm import DynamicsKind

_BOUNDED = ("truncated_gaussian", "squashed_gaussian", "bernoulli")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WorldModelConfig(Checked):
    """The encoder and the latent dynamics."""

    encoder: Reference | None = None
    """This Flax module maps the dict of the observation's parts to one embedding."""
    dynamics: DynamicsKind | Reference = "rssm"
    """The dynamics are `rssm`, its ablation `stochastic` with no belief, its ablation
    `deterministic`, which is trained by matching means, or a Flax module with an RSSM's methods."""
    members: Few = 1
    """A bootstrap ensemble has this many dynamics, which share the encoder and the heads."""
    stochastic: Size = 16
    """The stochastic state has this many dimensions."""
    belief: Size = 64
    """The deterministic state has this many dimensions."""
    hidden: Widths = (64,)
    """The layers before the GRU, the prior and the posterior have these widths."""
    min_std: Positive = 0.1
    """The stochastic state's standard deviation is at least this."""
    activation: Activation = "silu"
    """All hidden layers but convolutions have this activation."""
    layer_norm: bool = False
    """Normalise each hidden layer of the vector's encoder and of the heads."""
    embedding: Size = 64
    """Each image, and the vector, is embedded in this many features."""
    vector_hidden: Widths = (64,)
    """The vector encoder's hidden layers have these widths."""
    image_side: Annotated[int, Bound(16, 4_096)] | None = None
    """Larger frames are averaged down to this side, which must divide theirs, and stored so."""
    image_hidden: Widths | None = None
    """Dense layers of these widths read and predict the flattened frame. None uses convolutions."""
    image_layers: ImageLayers = "standard"
    """The convolutions are the paper's `standard` ones, or those on `patches`, which are far
    cheaper and take images of any size. `points` are cheaper still, and encode and draw an image by
    points in it. `image_hidden` takes the place of any of them."""
    width: Positive = 0.25
    """The channels of every convolution are multiplied by this factor."""
    bits: Annotated[int, Bound(1, 8)] = 5
    """Pixels that are not normalised are reduced to this many bits."""
    frame_channels: Size | None = None
    """If frames are stacked along the channels, each has this many. Only the newest is
    predicted."""
    compute: Literal["float32", "bfloat16"] = "float32"
    """The encoders, dynamics and heads compute in this type. Parameters, losses and scores stay
    float32. bfloat16 is faster only where the hardware has it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.dynamics in get_args(DynamicsKind)
            or callable(self.dynamics)
            or is_reference(self.dynamics),
            f"dynamics must be in {get_args(DynamicsKind)} or file.py:name, not {self.dynamics!r}",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadConfig(Checked):
    """One head."""

    scale: NonNegative = 1.0
    """The head's negative log-likelihood has this weight in the loss."""
    hidden: Widths = (64,)
    """The head's hidden layers have these widths. An image's decoder ignores them."""
    activation: Activation | None = None
    """The head's hidden layers have this activation. None takes `model.activation`.
    Convolutions ignore it."""
    mean_activation: Reference | None = None
    """The head's mean passes through this function: a name in `jax.nn`, such as tanh or
    softplus, or your own. As with a bounded output, the target is then not standardised."""
    output: Output = "gaussian"
    """The head predicts a distribution of this family."""
    std: Positive | None = 1.0
    """A Gaussian output has this standard deviation. None learns it."""
    bounds: tuple[float, float] = (-1.0, 1.0)
    """A truncated or squashed output lies within these bounds."""
    frozen: bool = False
    """Keep all the head's layers as they start."""
    target: Reference | None = None
    """A head of your own predicts this function `world_model.Batch -> [T, B, ...]`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        name = self.mean_activation
        require(
            not isinstance(name, str)
            or is_reference(name)
            or callable(getattr(jax.nn, name, None)),
            f"mean_activation must be a function of jax.nn or file.py:name, got {name!r}",
        )
        require(self.bounds[0] < self.bounds[1], f"bounds must be low and high, got {self.bounds}")
        require(self.std == 1 or self.output in WITH_DEVIATION, f"{self.output} has no std")
        require(
            self.output != "deterministic" or not self.scale,
            "a deterministic output has no likelihood. Set its scale to 0, and train it by an "
            "objective, such as objectives.l2",
        )


def is_bounded(head: HeadConfig) -> bool:
    """Tell whether a head's outputs have a range, which a standardised target would leave."""
    return head.output in _BOUNDED or bool(head.mean_activation)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentConfig(Checked):
    """The augmentation of frames."""

    kind: AugmentKind = "shift"
    """`translate` pastes a frame's middle on black. `shift` fills the gap with the frame's mirror
    image, and `edge` with its outermost pixels."""
    pad: Size = 3
    """A frame moves by at most this many pixels."""
    per_frame: bool = True
    """Draw an offset for each frame, and tell the decoder of it. Otherwise each chunk has one."""
    views: Annotated[int, Bound(1, 2)] = 1
    """With 2, a batch is half as many chunks, each augmented twice."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class PriorConfig(SACUpdateConfig):
    """Settings of the actor and the critics, which SAC trains on the replay's filtered states."""

    candidates: BatchSize = 16
    """This many of the actor's rollouts join the candidates of each iteration. With no
    `planner.initial_std`, the search starts from their mean and their spread."""
    reads_vector: bool = True
    """The networks read the observation's vector beside the latent state, which blurs it. A plan
    must predict it, so they never read one whose head is not trained."""
    hidden: Widths = (128, 128)
    """The hidden layers of the actor have these widths."""
    critic_width: Size = 128
    """Each critic has a hidden layer and a residual block of this width."""
    batch_size: BatchSize = 128
    """Each gradient step takes this many transitions."""
    updates_per_step: Rate = 1.0
    """The critics take this many gradient steps for each one of the model."""
    n_step: Few = 1
    """A target sums this many rewards, or as many as its chunk has left."""
    burn_in: Count | None = None
    """A chunk's first states are left out, as they have seen too little, unless they begin an
    episode. None is 3, or as many as a short chunk can spare."""
    discount: Fraction | None = None  # type: ignore[assignment]
    """The critics discount rewards by this factor for each decision. None takes the planner's."""
    actor_lr: Positive = 5e-4
    tau: Tau = 0.05
    target_entropy: Entropy = -0.25
    critic_reduction: Reduction = "auto"
    huber_delta: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.hidden, "hidden needs at least one width")


HEADS = {
    "image": HeadConfig(),
    "vector": HeadConfig(scale=100.0),
    "reward": HeadConfig(scale=100.0),
    "continues": HeadConfig(scale=100.0, output="bernoulli"),
    "value": HeadConfig(scale=10.0),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlaNetConfig(Checked):
    """Settings of PlaNet."""

    warmup_steps: StepsOrZero = 250
    """This many random decisions precede the first update."""
    update_every: Interval = 50
    """A rollout has this many decisions over all environments, and then the updates follow."""
    updates_per_step: Rate = 1.0
    """The model takes this many gradient steps for each decision."""
    count_repeats: bool = False
    """`warmup_steps`, `update_every` and `updates_per_step` count simulator steps, not
    decisions."""
    noise: NonNegative = 0.15
    """The exploration noise has this standard deviation, in half-widths of the action box."""
    epsilon: Fraction = 0.2
    """With discrete actions, the agent explores by a random action with this probability."""
    random_share: Fraction = 0.0
    """After the warm-up, a decision is still random with this probability."""
    random_hold: Fraction = 0.0
    """A random action is held for one more decision with this probability, again and again. Held
    actions reach states that the planner avoids."""
    capacity: Steps = 200_000
    """The replay buffer holds this many observations."""
    data_fraction: Fraction = 0.5
    """With `--data`, this fraction of each batch comes from the dataset."""
    batch_size: BatchSize = 32
    """Each gradient step takes this many chunks."""
    chunk_length: Annotated[int, Bound(2, 10_000)] = 16
    """A chunk has this many consecutive observations."""
    lr: Positive = 1e-3
    """The model is trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the model."""
    adam_epsilon: Positive = 1e-4
    """This is added to Adam's denominator."""
    max_gradient_norm: Positive = 1000.0
    """Larger gradients are scaled down to this norm."""
    normalize: bool = True
    """Standardise the vector. From an image, take the mean image and divide by one number."""
    normalize_rewards: bool = True
    """Standardise the targets of the reward head, and of the signals' heads."""
    state_parts: tuple[str, ...] | None = None
    """The model sees these entries of a Dict observation. None takes all."""
    sample_states: bool = False
    """Draw the latent states while acting and planning. Otherwise follow their means."""
    model: WorldModelConfig = WorldModelConfig()
    """These settings size the encoder and the latent dynamics."""
    planner: PlannerConfig = PlannerConfig()
    """CEM searches over sequences of actions."""
    heads: dict[str, HeadConfig] = dataclasses.field(default_factory=HEADS.copy)
    """The latent state predicts these targets. A new name adds a head, with a `target` or for one
    of env.signals. The value head scores a plan's last state, unless its scale is 0."""
    gradient_heads: tuple[str, ...] = tuple(HEADS)
    """These heads train the encoder and the dynamics. Any other trains only itself."""
    objectives: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """These further terms enter the loss, each with a `scale` (1 if left out) and its settings. A
    name that is not built in needs an `id`, which is a class as file.py:name."""
    plan_objectives: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """These terms make up a plan's score, and are written like `objectives`. A `greedy_scale`
    replaces a term's scale in evaluation."""
    augment: AugmentConfig | None = None
    """Jitter the training frames. Giving any of its settings, such as augment.pad, turns it on."""
    prior: PriorConfig | None = None
    """Train an actor whose rollouts join the search, and critics that score a plan's last state in
    place of the value head. Giving any of its settings, such as prior.candidates, turns it on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        rows = self.batch_size * self.chunk_length
        require_at_most("batch_size times chunk_length", rows, MOST_AT_ONCE)
        require(self.batch_size % self._views == 0, "two augment.views need an even batch_size")
        require(
            self.burn_in < self.chunk_length - 1,
            "prior.burn_in leaves no transition of a chunk. Lower it, or raise chunk_length",
        )
        object.__setattr__(self, "objectives", OBJECTIVES.completed(self.objectives))
        object.__setattr__(self, "plan_objectives", PLAN_OBJECTIVES.completed(self.plan_objectives))
        object.__setattr__(self, "heads", HEADS | self.heads)
        self._check_heads()
        self._check_objectives()

    @property
    def discount(self) -> float:
        """Plans and the value head discount rewards by this factor."""
        of_critics = self.prior.discount if self.prior else None
        return next(x for x in (self.planner.discount, of_critics, 1.0) if x is not None)

    @property
    def burn_in(self) -> int:
        """The prior leaves out this many of a chunk's first states."""
        given = self.prior.burn_in if self.prior else None
        return min(3, self.chunk_length - 2) if given is None else given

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
                not is_bounded(self.heads[name]) or not getattr(self, setting),
                f"heads.{name} has a bounded output, so set {setting} to false",
            )
        require(
            self.discount < 1 or not self.heads["value"].scale,
            "a value needs a planner.discount below 1. Lower that, or set heads.value.scale to 0",
        )

    def _check_objectives(self) -> None:
        losses = set(active(self.objectives))
        collecting, greedy = (active(self.plan_objectives, greedy=x) for x in (False, True))
        require(collecting and greedy, "some of plan_objectives needs a scale, and a greedy_scale")
        scores = PLAN_OBJECTIVES.make_all({k: self.plan_objectives[k] for k in collecting | greedy})

        need_kl = losses & {"global_prior", "overshooting"}
        if "latent_prior" in losses and not self.objectives["latent_prior"]["marginal"]:
            need_kl.add("latent_prior")
        require(
            self.model.dynamics != "deterministic" or not need_kl,
            f"deterministic dynamics have no KL for {' or '.join(sorted(need_kl))}",
        )
        for name in needing("an ensemble", scores):
            require(
                self.model.members > 1, f"plan_objectives.{name} needs model.members of 2 or more"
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
        for name in needing("calibrated rewards", scores):
            raise UsageError(f"{uncalibrated} drop plan_objectives.{name}")
