"""A Gymnasium `VectorEnv` that the user has made, such as ale-py's."""

import dataclasses
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import iterate

from jaxrl_hier._errors import require
from jaxrl_hier.core import EnvSpec, PyTree
from jaxrl_hier.envs._checks import REWARD, TERMINATED, TRUNCATED, InfoReader, ObservationReader
from jaxrl_hier.envs._interface import Outcome
from jaxrl_hier.envs._vector import Options, VectorEnv


class StandIn(gymnasium.Env):
    """Shows the spaces of a vector environment where a single one is expected. It cannot play."""

    def __init__(self, vector: gymnasium.vector.VectorEnv) -> None:
        self.vector = vector
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        require(False, "This needs a single environment, but the run's is a VectorEnv.")

    def close(self) -> None:
        self.vector.close()


class ReadyMadeVectorEnv(VectorEnv):
    """Gives only real transitions, whichever of Gymnasium's modes of resetting it has.

    Unless it resets within the same step, it must heed the option `reset_mask`.
    """

    pure = False

    def __init__(self, env: StandIn, spec: EnvSpec, time_limit: int | None) -> None:
        self.env, self._vector, self._time_limit = env, env.vector, time_limit
        self.spec = dataclasses.replace(spec, num_envs=env.vector.num_envs)
        mode = AutoresetMode(env.vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resets_itself = mode == AutoresetMode.SAME_STEP
        self._reader, self._read_info = (
            ObservationReader(spec.observation_space),
            InfoReader(spec.signals),
        )

    def reset(self, key: jax.Array, options: Options) -> tuple[Options, PyTree]:
        seed = int(np.random.default_rng(np.asarray(key)).integers(2**30))
        obs, _ = self._vector.reset(seed=seed, options=dict(options) or None)
        self._steps = np.zeros(self.spec.num_envs, int)
        return options, self._stack(self._each(obs))

    def step(self, state: Options, action: PyTree, key: jax.Array) -> tuple[Options, Outcome]:
        obs, reward, terminated, truncated, info = self._vector.step(jax.tree.map(np.array, action))
        terminated, truncated = TERMINATED.stack(list(terminated)), TRUNCATED.stack(list(truncated))
        self._latest, self._steps = self._each(obs), self._steps + 1
        self._was_reset = (terminated | truncated) & self._resets_itself
        observations, signals = list(self._latest), []
        for i, was_reset in enumerate(self._was_reset):
            if was_reset:
                observations[i] = info["final_obs"][i]
            signals.append(
                self._read_info(_own_info(info.get("final_info", info) if was_reset else info, i))
            )
        if self._time_limit:
            truncated = truncated | (self._steps >= self._time_limit)
        columns = {name: np.array([x[name] for x in signals], np.float32) for name in signals[0]}
        return state, Outcome(
            self._stack(observations), REWARD.stack(list(reward)), terminated, truncated, columns
        )

    def restart(
        self, state: Options, obs: PyTree, done: jax.Array, key: jax.Array
    ) -> tuple[Options, PyTree]:
        if not done.any():
            return state, obs
        self._steps[done], latest = 0, self._stack(self._latest)
        if not (mask := np.array(done & ~self._was_reset)).any():
            return state, latest
        fresh = self._stack(
            self._each(self._vector.reset(options={**state, "reset_mask": mask})[0])
        )
        pairs = zip(jax.tree.leaves(latest), jax.tree.leaves(fresh), strict=True)
        require(
            all(np.array_equal(old[~mask], new[~mask], equal_nan=True) for old, new in pairs),
            f"{type(self._vector.unwrapped).__name__} ignores the option reset_mask, so each reset "
            "would add a false step. Make it with "
            "vectorization_mode='sync', or name the single environment and use env.workers.",
        )
        return state, fresh

    def close(self) -> None:
        self.env.close()

    def _each(self, obs: PyTree) -> list[PyTree]:
        return list(iterate(self._vector.observation_space, obs))

    def _stack(self, observations: list[PyTree]) -> PyTree:
        values: list[Any] = []
        for obs in observations:
            self._reader.split(obs, values)
        return self._reader.stack(values)


def _own_info(info: dict[str, Any], i: int) -> dict[str, Any]:
    """Return one copy's entries of a vector environment's info."""
    arrays = {name: x for name, x in info.items() if isinstance(x, np.ndarray) and x.ndim}
    return {
        name: x[i] for name, x in arrays.items() if f"_{name}" not in info or info[f"_{name}"][i]
    }
