"""Actor-critic losses and updates, as pure functions of arrays and plain callables."""

from jaxrl_hier.actor_critic._exploration import gaussian_noise, noise_decay
from jaxrl_hier.actor_critic._ppo import (
    PPOBatch,
    PPOModel,
    PPOState,
    PPOUpdateConfig,
    clipped_surrogate,
    ppo_init,
    ppo_loss,
    ppo_update,
)
from jaxrl_hier.actor_critic._returns import advantages
from jaxrl_hier.actor_critic._td3 import (
    TD3Batch,
    TD3Model,
    TD3State,
    TD3UpdateConfig,
    td3_actor_loss,
    td3_critic_loss,
    td3_init,
    td3_target,
    td3_update,
)

__all__ = [
    "PPOBatch",
    "PPOModel",
    "PPOState",
    "PPOUpdateConfig",
    "TD3Batch",
    "TD3Model",
    "TD3State",
    "TD3UpdateConfig",
    "advantages",
    "clipped_surrogate",
    "gaussian_noise",
    "noise_decay",
    "ppo_init",
    "ppo_loss",
    "ppo_update",
    "td3_actor_loss",
    "td3_critic_loss",
    "td3_init",
    "td3_target",
    "td3_update",
]
