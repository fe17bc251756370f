"""The settings of an actor and its critics, and the `Algorithm` that they name."""

import dataclasses
from typing import Any

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Depth,
    Fraction,
    NonNegative,
    Positive,
    Rate,
    Size,
    Steps,
    Widths,
)
from jaxrl_hier._settings.references import is_reference
from jaxrl_hier.actor_critic import (
    Algorithm,
    sac,
    td3,
)
from jaxrl_hier.actor_critic._off_policy import ActorCriticConfig
from jaxrl_hier.core import (
    Reference,
    resolve,
)
from jaxrl_hier.networks._image_layers import ImageLayers
from jaxrl_hier.networks._mlp import Activation

_ALGORITHMS: dict[Reference, Reference] = {"td3": td3, "sac": sac}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorAndCriticsConfig(ActorCriticConfig):
    """Settings of an actor and its critics: their networks, their batches and the exploration."""

    algorithm: Reference = "td3"
    """The networks are trained by `td3`, by `sac`, or by the `Algorithm` that your function
    returns."""
    algorithm_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    """These are any settings of the algorithm's `Config` that the agent does not have itself."""
    actor_lr: Positive = 1e-3
    hidden: Widths = (128, 128)
    """The hidden layers of the actor and the critics have these widths."""
    critic_hidden: Widths | None = None
    """The hidden layers of the critics have these widths instead. None takes `hidden`."""
    critic_blocks: Depth = 0
    """Each critic has this many normalised residual blocks after its hidden layers."""
    activation: Activation = "relu"
    """The hidden layers of the actor and the critics have this activation."""
    layer_norm: bool = False
    """Normalise each hidden layer of the actor and the critics."""
    embedding: Size = 50
    """Each network embeds the images, and each grid, in this many features."""
    width: Positive = 0.5
    """The channels of every convolution are multiplied by this factor."""
    image_layers: ImageLayers = "standard"
    """Images pass DQN's `standard` convolutions, cheaper ones that start with `patches`, or the
    cheapest, which find `points`."""
    actor: Reference | None = None
    """This Flax module `x -> [..., outputs]` replaces the actor. A tanh follows it. For SAC its
    outputs are the means, and then as many numbers that set the standard deviations."""
    critic: Reference | None = None
    """This Flax module `(x, action) -> [..., outputs]` replaces each critic."""
    encoder: Reference | None = None
    """This Flax module maps the dict of the state's parts to features, for each network."""
    masked_dims: tuple[int, ...] = ()
    """The networks see these entries of the state as 0, such as the position."""
    batch_size: BatchSize = 100
    """Each gradient step takes this many transitions."""
    updates_per_step: Rate = 1.0
    """The critics take this many gradient steps for each decision. A rollout's are rounded
    to a multiple of `delay`."""
    reward_scale: Positive = 1.0
    """The critics' rewards are multiplied by this factor."""
    noise: NonNegative | tuple[NonNegative, ...] = 0.1
    """The exploration noise has this standard deviation, in half-widths of the action box. SAC
    adds it to the action that its policy draws."""
    noise_decay: Fraction = 1.0
    """The exploration noise shrinks by this factor every `noise_decay_steps`."""
    noise_decay_steps: Steps = 1_000_000
    """The exploration noise shrinks by `noise_decay` in this many steps."""
    noise_floor: Fraction = 0.5
    """The exploration noise never decays below this fraction of its first size."""
    clip_noisy_actions: bool = True
    """Clip exploring actions to their box. Otherwise they are used and stored as they are."""

    def __post_init__(self) -> None:
        super().__post_init__()
        algorithm = self.algorithm
        require(
            algorithm in _ALGORITHMS or callable(algorithm) or is_reference(algorithm),
            f"algorithm must be td3, sac or file.py:name, got {algorithm!r}",
        )
        require(self.hidden, "hidden needs at least one width")
        require(self.critic_hidden is None or self.critic_hidden, "critic_hidden needs a width")


def make_algorithm(reference: Reference) -> Algorithm:
    made = resolve(_ALGORITHMS.get(reference, reference))
    made = made() if callable(made) else made
    require(
        isinstance(made, Algorithm),
        f"algorithm must give an actor_critic.Algorithm, but {reference} gives a "
        f"{type(made).__name__}.",
    )
    return made


def as_config_of(algorithm: Algorithm, config: ActorAndCriticsConfig) -> ActorCriticConfig:
    """Return settings that the algorithm can read: the agent's, and any `algorithm_kwargs`."""
    names, kwargs = {x.name for x in dataclasses.fields(algorithm.Config)}, config.algorithm_kwargs
    shared = {name: x for name, x in vars(config).items() if name in names}
    for name in kwargs:
        require(name in names, f"The algorithm {algorithm.name} has no setting {name}.")
        require(name not in shared, f"Set {name} itself, and not in algorithm_kwargs.")
    if isinstance(config, algorithm.Config):
        return config
    shared |= {"num_critics": config.critics, "delay": config.critic_steps}
    return algorithm.Config(**shared | kwargs)
