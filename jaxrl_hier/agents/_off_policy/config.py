"""Settings of one off-policy learner."""

import dataclasses

from jaxrl_hier._errors import (
    require,
    require_fraction,
    require_non_negative,
    require_positive,
)
from jaxrl_hier._settings.references import is_reference
from jaxrl_hier.actor_critic import Algorithm, SACUpdateConfig, TD3UpdateConfig, sac, td3
from jaxrl_hier.agents._off_policy.hooks import HookConfig
from jaxrl_hier.core import Reference, resolve
from jaxrl_hier.networks._mlp import Activation
from jaxrl_hier.networks._patches import ImageLayers

_ALGORITHMS: dict[Reference, Reference] = {"td3": td3, "sac": sac}


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnerConfig(TD3UpdateConfig, SACUpdateConfig):
    """Settings of one off-policy learner, with its networks, replay and exploration."""

    algorithm: Reference = "td3"
    """The learner trains by `td3`, by `sac`, or by the `Algorithm` that your function returns."""
    hidden: tuple[int, ...] = (300, 300)
    """The hidden layers of the actor and the critics have these widths."""
    critic_hidden: tuple[int, ...] | None = None
    """The hidden layers of the critics have these widths instead. None takes `hidden`."""
    critic_blocks: int = 0
    """Each critic has this many normalised residual blocks after its hidden layers."""
    activation: Activation = "relu"
    """The hidden layers of the actor and the critics have this activation."""
    layer_norm: bool = False
    """Normalise each hidden layer of the actor and the critics."""
    embedding: int = 50
    """With `convolutions`, each network embeds the images in this many features."""
    width: float = 0.5
    """With `convolutions`, their channels are multiplied by this factor."""
    image_layers: ImageLayers = "standard"
    """With `convolutions`, they are DQN's `standard` ones, or cheaper ones that start with
    `patches`."""
    actor: Reference | None = None
    """This Flax module `x -> [..., outputs]` replaces the actor. A tanh follows it. For SAC its
    outputs are the means, and then as many numbers that set the standard deviations."""
    critic: Reference | None = None
    """This Flax module `(x, action) -> [..., outputs]` replaces each critic."""
    encoder: Reference | None = None
    """This Flax module maps the dict of the state's parts to features, for each network."""
    batch_size: int = 100
    """Each gradient step takes this many transitions."""
    capacity: int = 200_000
    """The replay buffer holds this many transitions."""
    updates_per_step: float = 1.0
    """The critics take this many gradient steps for each environment step. A rollout's are rounded
    to a multiple of `delay`."""
    reward_scale: float = 1.0
    """This learner's rewards are multiplied by this factor."""
    noise: float | tuple[float, ...] = 0.1
    """The exploration noise has this standard deviation, in half-widths of the action box. SAC
    adds it to the action that its policy draws."""
    noise_decay: float = 1.0
    """The exploration noise shrinks by this factor every `noise_decay_steps`."""
    noise_decay_steps: int = 1_000_000
    """The exploration noise shrinks by `noise_decay` in this many steps."""
    noise_floor: float = 0.5
    """The exploration noise never decays below this fraction of its first size."""
    clip_noisy_actions: bool = True
    """Clip exploring actions to their box. Otherwise they are used and stored as they are."""
    masked_dims: tuple[int, ...] = ()
    """The networks see these entries of the state as 0, such as the position."""

    def __post_init__(self) -> None:
        TD3UpdateConfig.__post_init__(self)
        SACUpdateConfig.__post_init__(self)
        algorithm = self.algorithm
        require(
            algorithm in _ALGORITHMS or callable(algorithm) or is_reference(algorithm),
            f"algorithm must be td3, sac or file.py:name, got {algorithm!r}",
        )
        require(
            algorithm != "sac" or not (self.residual_weight or self.dqda_clip),
            "residual_weight and dqda_clip have no effect on SAC",
        )
        require(
            algorithm != "td3" or not self.constraint_weight,
            "constraint_weight has no effect on TD3",
        )
        require(self.hidden, "hidden needs at least one width")
        require(self.critic_hidden is None or self.critic_hidden, "critic_hidden needs a width")
        require_positive(self, "hidden", "critic_hidden", "batch_size", "capacity")
        require_positive(self, "updates_per_step")
        require_positive(self, "reward_scale", "noise_decay_steps", "embedding", "width")
        require_non_negative(self, "noise", "critic_blocks")
        require_fraction(self, "noise_decay", "noise_floor")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(HookConfig, LearnerConfig):
    """Settings of one of HIRO's levels: a learner, with the hooks that make it a UVF."""

    def __post_init__(self) -> None:
        LearnerConfig.__post_init__(self)
        HookConfig.__post_init__(self)


def make_algorithm(reference: Reference) -> Algorithm:
    """Return the algorithm that the setting names."""
    made = resolve(_ALGORITHMS.get(reference, reference))
    made = made() if callable(made) else made
    require(
        isinstance(made, Algorithm),
        f"algorithm must give an actor_critic.Algorithm, but {reference} gives a "
        f"{type(made).__name__}.",
    )
    return made
