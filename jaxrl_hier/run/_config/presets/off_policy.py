"""The presets of the off-policy agents with one level."""

from jaxrl_hier.run._config.presets.preset import CONTROL, DECAY, MAZE, Preset

OFF_POLICY = {
    "td3": Preset(
        "TD3 for continuous actions, goal-conditioned on goal tasks (Pendulum-v1)",
        {"agent.id": "jaxrl_hier.agents:TD3", "env.id": "Pendulum-v1", "steps": 20_000},
    ),
    "sac": Preset(
        "Soft actor-critic with residual critics, for any action space (Pendulum-v1)",
        {"agent.id": "jaxrl_hier.agents:SAC"} | CONTROL,
    ),
    "sac-grid": Preset(
        "SAC with no actor and many steps, for one Discrete action on a grid (MinAtar's Breakout)",
        {
            "agent.id": "jaxrl_hier.agents:SAC",
            "agent": {
                "softmax_policy": True,
                "discrete_entropy": 0.5,
                "discount": 0.97,
                "n_step": 3,
            },
            "agent.critic_optimizer": DECAY | {"decay_steps": 1_000_000, "final_fraction": 0.05},
            "agent.num_critics": 1,
            "agent.critic_blocks": 0,
            "agent.critic_hidden": [64],
            "agent.embedding": 64,
            "agent.batch_size": 64,
            "agent.updates_per_step": 0.125,
            "agent.update_every": 64,
            "agent.warmup_steps": 5_000,
            "env": {"id": "gymnax:Breakout-MinAtar", "num_envs": 32},
            "steps": 1_000_000,
            "log_every": 20_000,
            "eval.every": 100_000,
        },
    ),
    "sac-her": Preset(
        "SAC with hindsight replay, for goal tasks with a sparse reward (puck pushing)",
        {
            "agent.id": "jaxrl_hier.agents:SAC",
            "agent": {"actor_lr": 6e-4, "critic_lr": 6e-4, "discount": 0.98},
            "agent.num_critics": 1,
            "agent.critic_reduction": "min",
            "agent.critic_hidden": [256],
            "agent.hindsight": 0.8,
            "agent.motion_boost": 30.0,
            "agent.motion_rebate": 0.5,
            "agent.n_step": 2,
            # Until it has found the object, a policy of lower entropy only wanders off.
            "agent.target_entropy": 0.2,
            "agent.updates_per_step": 0.5,
            "agent.update_every": 40,
            "agent.warmup_steps": 4_000,
            "env": {"id": "jaxrl_hier/Push-v0", "num_envs": 4},
            "steps": 30_000,
        },
    ),
    "uvf": Preset(
        "Goal-conditioned TD3 with your own goal samplers and reward (point maze)",
        {
            "agent.id": "jaxrl_hier.agents:UVF",
            "env.id": MAZE,
            "env.num_envs": 10,
            "steps": 200_000,
            "log_every": 5_000,
            "eval.every": 25_000,
        },
    ),
}
