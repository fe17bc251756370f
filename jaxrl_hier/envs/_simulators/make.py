"""The simulator that suits an environment."""

import sys
from collections.abc import Callable

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.envs._adapters.to_gymnasium import ToGymnasium
from jaxrl_hier.envs._adapters.wrappers import jax_env_inside
from jaxrl_hier.envs._masks import MaskReader
from jaxrl_hier.envs._simulators.simulator import HostSimulator, JaxSimulator, Simulator


def make_simulator(
    twin: gymnasium.Env,
    *,
    action_repeat: int = 1,
    batched_reward: Callable[..., np.ndarray] | None = None,
    masks: MaskReader | None = None,
) -> Simulator:
    """Return a model for `planning.MPC` that tries each plan in a real environment.

    Args:
        twin: a second instance of a JAX, MuJoCo or classic-control environment, which the simulator
            resets and steps as it likes.
        action_repeat: each action of a plan is held for this many steps.
        batched_reward: `(qpos, qvel, action) -> reward`, each `[plans, steps, ...]`, lets MuJoCo
            roll out all plans at once. Actions are then its controls, no plan ends early, and the
            observation is `qpos` and `qvel` end to end.
        masks: how a run reads the action mask of a JAX environment.
    """
    inner = twin.unwrapped
    is_classic = type(inner).__module__.startswith("gymnasium.envs.classic_control")
    if is_classic or isinstance(inner, ToGymnasium):
        require(not batched_reward, "A batched_reward is for MuJoCo environments.")
    if isinstance(inner, ToGymnasium):
        require(
            jax_env_inside(twin) is not None,
            "A JAX environment cannot be simulated through Gymnasium wrappers. Remove them.",
        )
        return JaxSimulator(inner.jax_env, action_repeat, masks)
    require(
        not masks and not isinstance(twin.action_space, spaces.Dict | spaces.Tuple),
        f"{inner} has an action mask, or Dict or Tuple actions. Only a JAX environment can be "
        "simulated with those.",
    )
    if is_classic:
        return HostSimulator(twin, action_repeat)
    require(
        "mujoco" in sys.modules,
        f"Only JAX, MuJoCo and classic-control environments can be simulated, not {inner}.",
    )
    from jaxrl_hier.envs._simulators.mujoco_simulator import MujocoSimulator

    return MujocoSimulator(twin, action_repeat, batched_reward)
