"""Actor-critic losses and updates, as pure functions of arrays and plain callables.

In shapes, T is time, B the batch, A the size of an action, and K the number of reward streams.
"""

from jaxrl_hier.actor_critic._constraint import policy_constraint
from jaxrl_hier.actor_critic._discrete import (
    MixedPolicy,
    SoftmaxActor,
    choice_loss,
    choice_outputs,
    choice_value,
    mixed_policy,
)
from jaxrl_hier.actor_critic._exploration import gaussian_noise, noise_decay
from jaxrl_hier.actor_critic._objectives import (
    ActionL1,
    ActionNorm,
    ActionSaturation,
    Actor,
    ActorObjective,
    Cloning,
    CriticObjective,
    Critics,
    PolicyConstraint,
)
from jaxrl_hier.actor_critic._off_policy import Algorithm, reduce_critics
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
from jaxrl_hier.actor_critic._returns import gae, n_step_transition, stays_near
from jaxrl_hier.actor_critic._sac import (
    SACModel,
    SACState,
    SACUpdateConfig,
    sac,
    sac_actor_loss,
    sac_critic_loss,
    sac_init,
    sac_target,
    sac_temperature_loss,
    sac_update,
    squashed_policy,
)
from jaxrl_hier.actor_critic._streams import (
    RewardStream,
    across_resets,
    stream_advantages,
    stream_rewards,
)
from jaxrl_hier.actor_critic._td3 import (
    TD3Model,
    TD3State,
    TD3UpdateConfig,
    td3,
    td3_actor_loss,
    td3_critic_loss,
    td3_init,
    td3_target,
    td3_update,
)
from jaxrl_hier.core import Transition

__all__ = [
    "ActionL1",
    "ActionNorm",
    "ActionSaturation",
    "Actor",
    "ActorObjective",
    "Algorithm",
    "Cloning",
    "CriticObjective",
    "Critics",
    "MixedPolicy",
    "PPOBatch",
    "PPOModel",
    "PPOState",
    "PPOUpdateConfig",
    "PolicyConstraint",
    "RewardStream",
    "SACModel",
    "SACState",
    "SACUpdateConfig",
    "SoftmaxActor",
    "TD3Model",
    "TD3State",
    "TD3UpdateConfig",
    "Transition",
    "across_resets",
    "choice_loss",
    "choice_outputs",
    "choice_value",
    "clipped_surrogate",
    "gae",
    "gaussian_noise",
    "mixed_policy",
    "n_step_transition",
    "noise_decay",
    "policy_constraint",
    "ppo_init",
    "ppo_loss",
    "ppo_update",
    "reduce_critics",
    "sac",
    "sac_actor_loss",
    "sac_critic_loss",
    "sac_init",
    "sac_target",
    "sac_temperature_loss",
    "sac_update",
    "squashed_policy",
    "stays_near",
    "stream_advantages",
    "stream_rewards",
    "td3",
    "td3_actor_loss",
    "td3_critic_loss",
    "td3_init",
    "td3_target",
    "td3_update",
]
