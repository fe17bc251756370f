"""One of HIRO's levels: an actor and its critics, with the hooks that make them a UVF."""

import dataclasses
from collections.abc import Sequence

from jaxrl_hier._settings.bounds import Positive, Steps, Widths
from jaxrl_hier.actor_critic import SACUpdateConfig, TD3UpdateConfig
from jaxrl_hier.agents._parts.actor_critic import ActorAndCritics
from jaxrl_hier.agents._parts.actor_critic_config import ActorAndCriticsConfig
from jaxrl_hier.agents._parts.encoders import Encoder
from jaxrl_hier.agents._parts.hooks import HookConfig, Samplers
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.core import EnvSpec


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicyConfig(HookConfig, ActorAndCriticsConfig, TD3UpdateConfig, SACUpdateConfig):
    """Settings of one of HIRO's levels, with either algorithm."""

    capacity: Steps = 200_000
    """The replay buffer holds this many of the level's transitions."""
    hidden: Widths = (300, 300)
    actor_lr: Positive = 1e-4


SMALL_LEVEL = OffPolicyConfig(hidden=(64, 64), batch_size=128, actor_lr=3e-4, huber_delta=None)
"""The agents' defaults for their levels start from this."""


def make_level(
    name: str,
    config: OffPolicyConfig,
    spec: EnvSpec,
    encoder: Encoder,
    pace: Pace,
    *,
    context_sizes: Sequence[int],
    action_size: int,
    normalize: bool,
    samplers: Samplers | None = None,
) -> ActorAndCritics:
    """Return the networks of the level whose section and part have this name."""
    return ActorAndCritics(
        config,
        encoder,
        pace,
        context_sizes=context_sizes,
        action_size=action_size,
        normalize=normalize,
        critic_outputs=config.critic_outputs,
        critic_hook=samplers.critic_hook if samplers else None,
        loaded=name in spec.loaded,
        frozen=("actor", "critic") if name in spec.frozen else (),
        prefix=f"{name}.",
    )
