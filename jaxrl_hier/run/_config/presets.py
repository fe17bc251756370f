"""Presets: an agent, its settings and a default environment, under one name."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from jaxrl_hier.run._config.paper_presets import CURIOSITY, PLANET, POSE_RANGE, paper_settings


class Preset(NamedTuple):
    summary: str
    settings: dict[str, Any]
    fitted: Mapping[str, Any] = MappingProxyType({})
    """`fit` lays these settings over those that it changes in any preset of the agent."""


_MAZE = "jaxrl_hier/PointMaze-v0"
_DECAY = {"schedule": "linear", "decay_steps": 240_000, "final_fraction": 0.1}

_CONTROL = {"env": {"id": "Pendulum-v1", "num_envs": 5, "action_repeat": 2}, "steps": 20_000}
_PLANET = {
    "agent.id": "jaxrl_hier.agents:PlaNet",
    "env.action_repeat": "auto",
    "log_every": 200,
    "eval.every": 0,
    "eval.episodes": 5,
}

_PENDULUM = _PLANET | {"env.id": "Pendulum-v1", "steps": 6_000}
_PIXELS = _PLANET | {
    # A task with a long action repeat has few decisions, and needs more updates for each.
    "agent.count_repeats": True,
    "agent.warmup_steps": 2_000,
    "agent.update_every": 400,
    "agent.capacity": 26_000,
    "agent.batch_size": 8,
    "agent.lr": 3e-3,
    "agent.noise": 0.3,
    "agent.model": {"image_layers": "points", "width": 0.5, "embedding": 32},
    "agent.heads": {"reward.scale": 1_000.0, "value.scale": 500.0},
    "agent.objectives.cpc": {
        "negatives": 32,
        # A slow distractor tells two episodes apart, but hardly two neighbours in time.
        "hard_negatives": None,
        "actions": "auto",
        "context": "features",
        "action_hidden": [32],
    },
    "env": {"id": "jaxrl_hier/PixelPendulum-v0", "pixels": "auto"},
    "env.fast_rendering": "multisampled",
    "steps": 8_000,
}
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
_SIGNALS = ["turn", "speed", "collision", "offroad", "otherlane"]
_PPO = {
    "agent.id": "jaxrl_hier.agents:PPO",
    "env.num_envs": 16,
    "log_every": 5_000,
    "eval.every": 50_000,
}
_CLIP_ALONE = _PPO | {"agent.kl_weight": 0.0}

PRESETS = {
    "td3": Preset(
        "TD3 for continuous actions, goal-conditioned on goal tasks (Pendulum-v1)",
        {"agent.id": "jaxrl_hier.agents:TD3", "env.id": "Pendulum-v1", "steps": 20_000},
    ),
    "sac": Preset(
        "Soft actor-critic with residual critics, for any action space (Pendulum-v1)",
        {"agent.id": "jaxrl_hier.agents:SAC"} | _CONTROL,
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
            "agent.critic_optimizer": _DECAY | {"decay_steps": 1_000_000, "final_fraction": 0.05},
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
            "env.id": _MAZE,
            "env.num_envs": 10,
            "steps": 200_000,
            "log_every": 5_000,
            "eval.every": 25_000,
        },
    ),
    "hiro": Preset(
        "Two-level HIRO that measures its subgoal range, for your own task (point maze)",
        {
            "agent.id": "jaxrl_hier.agents:HIRO",
            "env.id": _MAZE,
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
                "actor_optimizer": _DECAY,
                "critic_optimizer": _DECAY,
                "discount": 0.97,
                "tau": 0.05,
                "updates_per_step": 0.08,
                "noise": 0.7,
                "target_noise": 0.3,
                "saturation_weight": 0.1,
            },
            "env.id": _MAZE,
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
            "env.id": _MAZE,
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
            "env.id": _MAZE,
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
            "env": {"id": _MAZE, "num_envs": 10},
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
    "value-plan": Preset(
        "SAC that plans in a learned model, of TD-MPC2's family (Pendulum-v1)",
        {"agent.id": "jaxrl_hier.agents:ValuePlan"} | _CONTROL,
    ),
    "value-plan-pixels": Preset(
        "Planning of TD-MPC2's family, on keypoints found in images (pixel pendulum)",
        _CONTROL
        | {
            "agent.id": "jaxrl_hier.agents:ValuePlan",
            "agent.curiosity": None,
            "agent.curiosity_steps": None,
            "agent.discount": 0.98,
            "agent.actor_lr": 3e-4,
            "agent.critic_lr": 5e-4,
            "agent.actor_optimizer.weight_decay": 0.1,
            "agent.critic_optimizer.weight_decay": 0.1,
            "agent.tau": 0.03,
            "agent.n_step": 3,
            "agent.constraint_weight": 0.1,
            "agent.updates_per_step": 1.0,
            "agent.critic_hidden": (192,),
            "agent.model": {"hidden": (192, 192), "updates_per_step": 1.0, "limit": 5.0},
            "agent.keypoints.count": 16,
            "agent.capacity": 25_000,
            "agent.warmup_steps": 1_000,
            "agent.imagined_fraction": 0.25,
            "env": {"id": "jaxrl_hier/PixelPendulum-v0", "num_envs": 5, "action_repeat": 2},
            "env.pixels": "auto",
            "env.frame_stack": 3,
            "env.fast_rendering": "multisampled",
        },
    ),
    "planet": Preset(
        "A recurrent world model with an actor and critics, for tasks with memory (Pendulum-v1)",
        _PENDULUM
        | {
            "agent.count_repeats": True,
            "agent.warmup_steps": 500,
            "agent.update_every": 100,
            "agent.updates_per_step": 0.2,
            "agent.lr": 2e-3,
            "agent.noise": 0.0,
            "agent.epsilon": 0.0,
            "agent.heads.value.scale": 0.0,
            "agent.prior": {"discount": 0.985, "updates_per_step": 2.5, "candidates": 8},
            "agent.planner": {"horizon": 3, "iterations": 2, "candidates": 48, "elites": 8},
            "agent.planner.discount": None,
            "agent.planner.initial_std": None,
            "agent.planner.min_std": 0.1,
            "agent.planner.kept_elites": 0,
            "agent.planner.noise_color": 0.0,
        },
    ),
    "planet-search": Preset(
        "PlaNet with no actor: CEM in a learned world model, on vectors (Pendulum-v1)",
        _PENDULUM,
    ),
    "planet-pixels": Preset(
        "PlaNet from images, small enough for a CPU (pixel pendulum)",
        _PIXELS
        | {
            "agent.updates_per_step": 0.375,
            "agent.heads.image.scale": 0.3,
            "agent.objectives.cpc.scale": 30.0,
            "agent.objectives.cpc.offsets": None,
            "agent.objectives.divergence.balance": 0.7,
        },
    ),
    "planet-paper": Preset(
        "PlaNet as published, which needs a GPU (DeepMind Control's cartpole swingup)", PLANET
    ),
    "planet-cpc": Preset(
        "PlaNet from images, with a contrastive loss and no decoder (pixel pendulum)",
        _PIXELS
        | {
            "agent.updates_per_step": 1.0,
            # The model learns to see three steps ahead, and a longer plan exploits its errors.
            "agent.planner.horizon": 5,
            "agent.heads.image.scale": 0.0,
            "agent.objectives.cpc.scale": 100.0,
            "agent.objectives.divergence.balance": 0.8,
        },
    ),
    "planet-ranking": Preset(
        "PlaNet whose reward head learns only to rank parts of episodes (Pendulum-v1)",
        _PENDULUM
        | {
            "agent.heads": {"reward.scale": 0.0, "continues.scale": 0.0},
            "agent.objectives.ranking": {"scale": 30.0, "window": 8},
        },
    ),
    "planet-ensemble": Preset(
        "PlaNet with an ensemble, which explores where it disagrees (Pendulum-v1)",
        _PENDULUM
        | {
            "agent.model.members": 3,
            "agent.batch_size": 16,
            "agent.plan_objectives.disagreement": {"scale": 10.0, "greedy_scale": 0.0},
        },
    ),
    "planet-driving": Preset(
        "PlaNet that follows driving commands by its predicted heading (intersection)",
        _PLANET
        | {
            "agent.state_parts": ["observation"],
            "agent.heads": {f"{name}.scale": 30.0 for name in _SIGNALS} | {"value.scale": 0.0},
            "agent.gradient_heads": ["vector", "reward", "continues", *_SIGNALS],
            # The composite reward keeps an untrained model from trying a turn and learning it, and
            # a longer horizon lets every plan put the turn off.
            "agent.plan_objectives": {"return.scale": 0.0, "driving.reward": "staged"},
            "agent.plan_objectives.driving.detour": 0.3,
            "agent.planner": {"horizon": 8, "discount": 0.99},
            "agent.warmup_steps": 4_000,
            "agent.updates_per_step": 0.6,
            "agent.random_share": 0.07,
            "agent.random_hold": 0.8,
            "env": {"id": "jaxrl_hier/Intersection-v0", "action_repeat": 1, "signals": _SIGNALS},
            "steps": 24_000,
        },
    ),
    "cem-simulator": Preset(
        "CEM in the true simulator of a task, which learns nothing (pixel pendulum)",
        {
            "agent.id": "jaxrl_hier.agents:SimulatorPlanner",
            "env": {
                "id": "jaxrl_hier/PixelPendulum-v0",
                "action_repeat": "auto",
                "simulator": True,
            },
            "steps": 1,
            "eval": {"every": 0, "episodes": 1},
        },
    ),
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

_PUBLISHED_REPEATS = {
    "cartpole-balance": 8,
    "cartpole-swingup": 8,
    "reacher-easy": 4,
    "cheetah-run": 4,
    "ball_in_cup-catch": 4,
}
"""The PlaNet paper (arXiv:1811.04551) holds actions for longer than 2 steps in these tasks."""
_PENDULUMS = ("Pendulum-v1", "jaxrl_hier/PixelPendulum-v0")


def known_repeat(env_id: str) -> int:
    """Return how long an action may be held in a simulator that is known, and otherwise 1."""
    where, _, name = env_id.rpartition(":")
    if name.startswith("dm_control/"):
        return _PUBLISHED_REPEATS.get(name.removeprefix("dm_control/").removesuffix("-v0"), 2)
    return 2 if name in _PENDULUMS and not where else 1


_FIRST_CHOICES = ("sac", "ppo", "sac-her", "hiro-explore", "value-plan", "ppo-explore")


def presets() -> dict[str, str]:
    """Return each preset's name, with a line on what it is. Those to start from come first.

    The task in parentheses is the one that a preset trains on if no environment is given.
    """
    return {name: PRESETS[name].summary for name in (*_FIRST_CHOICES, *PRESETS)}
