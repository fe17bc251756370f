"""Actor-critic losses and updates, as pure functions of arrays and plain callables."""

from jaxrl_hier.actor_critic._exploration import gaussian_noise, noise_decay
from jaxrl_hier.actor_critic._td3 import (
    TD3Batch,
    TD3Config,
    TD3Model,
    TD3State,
    td3_actor_loss,
    td3_critic_loss,
    td3_init,
    td3_target,
    td3_update,
)

__all__ = [
    "TD3Batch",
    "TD3Config",
    "TD3Model",
    "TD3State",
    "gaussian_noise",
    "noise_decay",
    "td3_actor_loss",
    "td3_critic_loss",
    "td3_init",
    "td3_target",
    "td3_update",
]
