"""The presets of PPO."""

from jaxrl_hier.run._config.presets.preset import Preset
from jaxrl_hier.run._config.presets.published import CURIOSITY

_PPO = {
    "agent.id": "jaxrl_hier.agents:PPO",
    "env.num_envs": 16,
    "log_every": 5_000,
    "eval.every": 50_000,
}
_CLIP_ALONE = _PPO | {"agent.kl_weight": 0.0}

ON_POLICY = {
    "ppo": Preset(
        "PPO for any action space, on vectors or images (CartPole-v1)",
        _PPO | {"env.id": "CartPole-v1", "steps": 100_000},
    ),
    "ppo-recurrent": Preset(
        "PPO with a GRU, for partially observed tasks (CartPole-v1)",
        _CLIP_ALONE
        | {
            "agent": {"memory": 64, "hidden": [64], "lam": 0.95, "epochs": 4},
            "agent.batch_size": 1024,
            "agent.chunk_size": 1024,
            "env": {"id": "CartPole-v1", "num_envs": 32},
            "steps": 300_000,
        },
    ),
    "ppo-explore": Preset(
        "PPO with NovelD, for grids whose reward is about 1 for a win (open FrozenLake)",
        _CLIP_ALONE
        | {
            "agent": {"hidden": [128, 64], "activation": "relu", "shared": True},
            "agent.lam": 0.95,
            "agent.epochs": 4,
            # With short rollouts and less entropy, a policy in a large room settles for the bonus.
            "agent.rollout_steps": 256,
            "agent.batch_size": 512,
            "agent.entropy_weight": 0.02,
            "agent.grids": False,
            "eval.sample": True,
            # Normalising would blow up the first rare reward, and keep the bonus from fading.
            "agent.normalize_rewards": False,
            "agent.mix_rewards": True,
            "agent.curiosity": {"bonus": "noveld", "weight": 0.05, "epochs": 1},
            "env.id": "jaxrl_hier/OpenLake-v0",
            "steps": 300_000,
        },
    ),
    "ppo-curiosity": Preset(
        "PPO with a curiosity bonus, for sparse rewards (open FrozenLake)",
        _CLIP_ALONE
        | {
            "agent.curiosity.weight": 1.0,
            "agent.warmup_steps": 1_000,
            "env.id": "jaxrl_hier/OpenLake-v0",
            "steps": 1_000_000,
        },
    ),
    "ppo-curiosity-paper": Preset(
        "PPO on curiosity alone, as published, which needs a GPU (Breakout)", CURIOSITY
    ),
}
