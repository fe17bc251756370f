"""The presets of the agents that plan in a model or in the simulator."""

from jaxrl_hier.run._config.presets.preset import CONTROL, Preset
from jaxrl_hier.run._config.presets.published import PLANET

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
_SIGNALS = ["turn", "speed", "collision", "offroad", "otherlane"]

PLANNERS = {
    "value-plan": Preset(
        "SAC that plans in a learned model, of TD-MPC2's family (Pendulum-v1)",
        {"agent.id": "jaxrl_hier.agents:ValuePlan"} | CONTROL,
    ),
    "value-plan-pixels": Preset(
        "Planning of TD-MPC2's family, on keypoints found in images (pixel pendulum)",
        CONTROL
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
}
