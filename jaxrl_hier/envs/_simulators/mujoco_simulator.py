"""Rollouts of plans in a second MuJoCo environment, Gymnasium's or DeepMind Control's."""

import math
import numbers
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import gymnasium
import mujoco
import mujoco.rollout
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.envs._simulators.simulator import HostSimulator

BatchedReward: TypeAlias = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""`(qpos, qvel, action) -> reward`, on `[plans, steps, ...]`, with the state after each step."""

_COMPLETE, _PHYSICAL = mujoco.mjtState.mjSTATE_INTEGRATION, mujoco.mjtState.mjSTATE_FULLPHYSICS


class _Parts(NamedTuple):
    model: Any
    data: Any
    task: Any
    """The object whose attributes may hold a goal."""
    substeps: int


class MujocoSimulator(HostSimulator):
    """The state is the engine's, the model's real arrays, and the task's numeric attributes.

    Tasks keep random goals in all three. With a batched `reward`, the task's own code never runs,
    so `qpos` and `qvel` end to end take the place of its observation.
    """

    def __init__(self, twin: gymnasium.Env, repeat: int, reward: BatchedReward | None) -> None:
        self._reward = reward
        twin.reset(seed=0)
        model, _, task, _ = _parts(twin.unwrapped)
        self._arrays = [name for name in dir(model) if _is_real_array(getattr(model, name))]
        self._attributes = [
            name
            for name, x in vars(task).items()
            if isinstance(x, numbers.Real) or (isinstance(x, np.ndarray) and x.dtype.kind in "fiub")
        ]
        threads = min(os.cpu_count() or 1, 8)
        self._pool = mujoco.rollout.Rollout(nthread=threads) if reward else None
        self._scratch = [mujoco.MjData(model) for _ in range(threads)]
        super().__init__(twin, repeat)
        if reward:
            self._observed = gymnasium.spaces.Box(-np.inf, np.inf, (model.nq + model.nv,))

    def _values(self, env: Any) -> list[Any]:
        model, data, task, _ = _parts(env)
        return [
            *(getattr(model, name) for name in self._arrays),
            *(getattr(task, name) for name in self._attributes),
            _engine_state(model, data, _COMPLETE),
        ]

    def _step_through(self, values: np.ndarray, plans: np.ndarray) -> tuple[Any, ...]:
        if not (self._pool and self._reward):
            return super()._step_through(values, plans)
        self._restore(values)
        model, data, _, substeps = _parts(self._twin.unwrapped)
        start, controls = _engine_state(model, data, _PHYSICAL), np.repeat(plans, substeps, 1)
        states, _ = self._pool.rollout(model, self._scratch, start, controls)
        after = states[:, substeps - 1 :: substeps, 1:]  # the first entry is the time
        qpos, qvel, _ = np.split(after, [model.nq, model.nq + model.nv], -1)
        rewards = np.reshape(self._reward(qpos, qvel, plans), plans.shape[:2])
        return [after[..., : model.nq + model.nv]], rewards, np.ones_like(rewards)

    def _restore(self, values: np.ndarray) -> None:
        env: Any = self._twin.unwrapped
        model, data, task, _ = _parts(env)
        for owner, names in ((model, self._arrays), (task, self._attributes)):
            for name in names:
                old = getattr(owner, name)
                new, values = values[: np.size(old)], values[np.size(old) :]
                if not isinstance(old, np.ndarray):
                    setattr(owner, name, type(old)(new[0]) if new[0].is_integer() else new[0])
                elif old.flags.writeable:
                    old[...] = new.reshape(old.shape)
        mujoco.mj_setState(model, data, values, _COMPLETE)
        mujoco.mj_forward(model, data)
        mujoco.mj_setState(model, data, values, _COMPLETE)  # that changed the solver's warm start
        if hasattr(env, "physics"):  # dm_control has a time limit of its own, and resets itself
            env._env._step_limit, env._env._reset_next_step = math.inf, False


def _parts(env: Any) -> _Parts:
    if hasattr(env, "physics"):
        return _Parts(env.physics.model.ptr, env.physics.data.ptr, env.task, env._env._n_sub_steps)
    require(
        isinstance(getattr(env, "data", None), mujoco.MjData),
        f"Only JAX, MuJoCo and classic-control environments can be simulated, not {env}.",
    )
    return _Parts(env.model, env.data, env, getattr(env, "frame_skip", 1))


def _engine_state(model: Any, data: Any, kind: Any) -> np.ndarray:
    state = np.empty(mujoco.mj_stateSize(model, kind))
    mujoco.mj_getState(model, data, state, kind)
    return state


def _is_real_array(x: object) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == np.float64
