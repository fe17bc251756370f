"""The presets of HIRO and its relatives."""

from jaxrl_hier.run._config.presets.preset import DECAY, MAZE, Preset
from jaxrl_hier.run._config.presets.published import POSE_RANGE, paper_settings

_ANT = {
    "agent.state_parts": ["observation"],
    "agent.update_every": 200,
    "agent.warmup_steps": 10_000,
    "agent.low": {
        "hidden": [128, 128],
        "masked_dims": [0, 1, -1],
        "discount": 0.98,
        "tau": 0.01,
        "actor_lr": 5e-4,
        "updates_per_step": 0.25,
        "reward_scale": 30.0,
        "noise": 0.15,
        "target_noise": 0.1,
        "saturation_weight": 0.003,
        "capacity": 500_000,
    },
    "env.id": "jaxrl_hier/AntMaze-v0",
    "env.num_envs": 20,
    "log_every": 20_000,
    "eval.every": 250_000,
    "video": True,
}
_HIRO_ANT = _ANT | {
    "agent.id": "jaxrl_hier.agents:HIRO",
    "agent.subgoal_range": 10,
    "agent.candidates": 6,
    "agent.high": {
        "hidden": [128, 128],
        # The minimum of two critics undervalues rarely seen places, so the ant stops short.
        "ddpg": True,
        "discount": 0.98,
        "tau": 0.01,
        "critic_lr": 5e-4,
        "updates_per_step": 0.03,
        "capacity": 100_000,
    },
}

HIERARCHIES = {
    "hiro": Preset(
        "Two-level HIRO that measures its subgoal range, for your own task (point maze)",
        {
            "agent.id": "jaxrl_hier.agents:HIRO",
            "env.id": MAZE,
            "env.num_envs": 10,
            "steps": 500_000,
            "log_every": 5_000,
            "eval.every": 25_000,
        },
    ),
    "hiro-point-maze": Preset(
        "HIRO tuned for the point maze; ends with a video that shows its subgoals",
        {
            "agent.id": "jaxrl_hier.agents:HIRO",
            "agent": {"subgoal_range": 10, "candidates": 4, "stall_threshold": 0.002},
            "agent.low": {"actor_lr": 1e-3, "discount": 0.95, "tau": 0.02, "updates_per_step": 0.1},
            "agent.high": {
                "actor_lr": 1.5e-3,
                "critic_lr": 2e-3,
                "actor_optimizer": DECAY,
                "critic_optimizer": DECAY,
                "discount": 0.97,
                "tau": 0.05,
                "updates_per_step": 0.08,
                "noise": 0.7,
                "target_noise": 0.3,
                "saturation_weight": 0.1,
            },
            "env.id": MAZE,
            "env.num_envs": 10,
            "steps": 240_000,
            "log_every": 5_000,
            "eval.every": 20_000,
            "video": True,
        },
    ),
    "hiro-repr": Preset(
        "HIRO that learns its goal space, for tasks that name no position (point maze)",
        {
            "agent.id": "jaxrl_hier.agents:HIRO",
            "agent.goal_space": "learned",
            "agent.subgoal_range": 10,
            "agent.representation": {
                "hidden": [32, 32],
                "action_hidden": [64, 64],
                "lr": 1e-3,
                "bank": 512,
                "updates_per_step": 0.1,
            },
            "agent.low": {"actor_lr": 1e-3},
            # A high level for mazes: far-sighted, noisy, and free to ask for long strides.
            "agent.high": {"actor_lr": 1e-3, "discount": 0.99, "noise": 0.5},
            "agent.high.saturation_weight": 0.01,
            "env.id": MAZE,
            "env.num_envs": 10,
            "steps": 500_000,
            "log_every": 5_000,
            "eval.every": 25_000,
        },
    ),
    "hiro-plan": Preset(
        "HIRO that plans its subgoals in a learned model, and explores (point maze)",
        {
            "agent.id": "jaxrl_hier.agents:HIROPlan",
            "env.id": MAZE,
            "env.num_envs": 10,
            "steps": 100_000,
            "log_every": 5_000,
            "eval.every": 5_000,
        },
    ),
    "hiro-explore": Preset(
        "A graph search over HIRO's low level, for sparse goals (sparse point maze)",
        {
            "agent.id": "jaxrl_hier.agents:HIROExplore",
            "env": {"id": MAZE, "num_envs": 10},
            "env.kwargs": {"reward_type": "sparse", "train_on": "targets"},
            "steps": 100_000,
            "log_every": 5_000,
            "eval.every": 25_000,
        },
    ),
    "hiro-ant-maze": Preset(
        "HIRO tuned for the MuJoCo ant in its maze; ends with a video",
        _HIRO_ANT
        | {
            "agent.goal_space": [0, 1],
            "agent.high.masked_dims": [*range(2, 29), -1],
            "steps": 2_500_000,
        },
    ),
    "hiro-repr-ant": Preset(
        "HIRO tuned for the ant, with a learned goal space in place of x and y (ant maze)",
        _HIRO_ANT
        | {
            "agent.goal_space": "learned",
            "agent.representation": {
                # With two dimensions, only one direction of the position is found.
                "size": 3,
                "hidden": [],
                "action_hidden": [64, 64],
                "masked_dims": [-1],
                "lr": 1e-3,
                "bank": 256,
                "updates_per_step": 0.05,
            },
            "agent.low.masked_dims": [-1],
            "agent.high.masked_dims": [-1],
            "agent.high.updates_per_step": 0.05,
            "steps": 5_000_000,
        },
    ),
    "hiro-explore-ant": Preset(
        "A graph search over HIRO's low level, tuned for the ant (sparse ant maze)",
        _ANT
        | {
            "agent.id": "jaxrl_hier.agents:HIROExplore",
            # Where goals have a height, a cell is tall enough to hold the ant's bouncing.
            "agent": {"cell_size": [2.0, 2.0, 4.0], "subgoal_range": 4, "practice_steps": 140_000},
            "agent.journey.patience": 30,
            "agent.low.reward_scale": 12.0,
            "env.kwargs": {"reward_type": "sparse", "train_on": "targets", "layout": "G../##./S.."},
            "steps": 1_000_000,
        },
        {
            # A gait that strays from the logged one falls over, so this is mostly cloning.
            "agent": {"hindsight": 1.0, "low_relabel": 0.0, "subgoal_range": 4, "stuck_noise": 0.5},
            "agent.low.cloning_weight": 5.0,
            "agent.journey": {"stride": 3.0, "caution": 3.0},
        },
    ),
    "hiro-orig-paper": Preset(
        "HIRO as published, with the ant's whole pose as the goal (ant maze)",
        paper_settings(POSE_RANGE, subgoal_noise=1)
        | {"agent.goal_space": [*range(15)], "agent.low.masked_dims": [0, 1]},
    ),
    "hiro-xy-paper": Preset(
        "HIRO as published, with the ant's x and y as the goal (ant maze)",
        paper_settings([10, 10], subgoal_noise=1) | {"agent.goal_space": [0, 1]},
    ),
    "hiro-repr-paper": Preset(
        "HIRO as published, with a learned goal space (ant maze)",
        paper_settings([10, 10], subgoal_noise=5)
        | {"agent.goal_space": "learned", "agent.representation.masked_dims": [-1]},
    ),
}
