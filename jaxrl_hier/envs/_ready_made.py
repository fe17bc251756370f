"""A Gymnasium `VectorEnv` that the user has made, such as ale-py's."""

import contextlib
import dataclasses
import functools
import multiprocessing
from collections.abc import Iterator
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorObservationWrapper, VectorWrapper
from gymnasium.vector.utils import iterate

from jaxrl_hier._errors import WorkerError, require
from jaxrl_hier.core import EnvSpec, PyTree
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.envs._checks import REWARD, TERMINATED, TRUNCATED, InfoReader, ObservationReader
from jaxrl_hier.envs._interface import Outcome
from jaxrl_hier.envs._masks import MaskReader, with_mask
from jaxrl_hier.envs._vector import Options, VectorEnv

_REMEDY = (
    "Make it with vectorization_mode='sync', or name the single environment and use env.workers."
)


class StandIn(gymnasium.Env):
    """Shows the spaces of a vector environment where a single one is expected. It cannot step.

    If it is an `AsyncVectorEnv`, a worker that is silent for `timeout` seconds counts as hung.
    """

    def __init__(self, vector: gymnasium.vector.VectorEnv, timeout: float) -> None:
        self.vector, self._timeout = vector, timeout
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        if isinstance(pool := vector.unwrapped, AsyncVectorEnv):
            for name in ("reset_wait", "step_wait"):
                setattr(pool, name, functools.partial(getattr(pool, name), timeout=timeout))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        require(False, "This needs a single environment, but the run's is a VectorEnv.")

    def close(self) -> None:
        self.vector.close()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Turn the death or the silence of an `AsyncVectorEnv`'s worker into an error."""
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            self._kill_workers()  # Closing would wait for their answers.
            raise
        except (multiprocessing.TimeoutError, EOFError, ConnectionError) as error:
            if not self._kill_workers():
                raise
            raise WorkerError(
                f"A worker of the AsyncVectorEnv has not answered for {self._timeout:g} seconds, "
                "so it was ended. If it is only slow, raise env.worker_timeout."
                if isinstance(error, multiprocessing.TimeoutError)
                else "A worker of the AsyncVectorEnv died. The simulator may have crashed, or run "
                "out of memory."
            ) from error

    def _kill_workers(self) -> bool:
        """End the workers, and tell whether there are any."""
        if not isinstance(pool := self.vector.unwrapped, AsyncVectorEnv):
            return False
        for process in pool.processes:
            process.kill()
            process.join()
        pool.closed = True
        return True


class ReadyMadeVectorEnv(VectorEnv):
    """Gives only real transitions, whichever of Gymnasium's modes of resetting it has.

    Unless it resets within the same step, it must heed the option `reset_mask`.
    """

    pure = False

    def __init__(
        self, env: StandIn, spec: EnvSpec, time_limit: int | None, masks: MaskReader | None = None
    ) -> None:
        self.env: StandIn = env
        self._vector, self.time_limit, self.masks = env.vector, time_limit, masks
        self.spec = dataclasses.replace(spec, num_envs=env.vector.num_envs)
        self._name, mode = type(env.vector.unwrapped).__name__, _autoreset_mode(env.vector)
        self._resets_itself = mode == AutoresetMode.SAME_STEP
        if mode == AutoresetMode.NEXT_STEP:
            _require_reset_to_cancel_autoreset(env.vector.unwrapped)
        _allow_partial_resets(env.vector)
        self._reader, self._read_info = (
            ObservationReader(spec.observation_space),
            InfoReader(spec.signals),
        )

    def reset(self, key: jax.Array, options: Options) -> tuple[Options, PyTree]:
        seed = int(np.random.default_rng(np.asarray(key)).integers(2**30))
        with self.env.watching():
            obs, info = self._vector.reset(seed=seed, options=dict(options) or None)
        self._steps = np.zeros(self.spec.num_envs, int)
        return options, self._stack(
            [self._started(x, info, i) for i, x in enumerate(self._each(obs))]
        )

    def step(self, state: Options, action: PyTree, key: jax.Array) -> tuple[Options, Outcome]:
        with self.env.watching():
            obs, reward, terminated, truncated, info = self._vector.step(
                jax.tree.map(np.array, action)
            )
        terminated, truncated = TERMINATED.stack(list(terminated)), TRUNCATED.stack(list(truncated))
        self._latest, self._steps = self._each(obs), self._steps + 1
        self._was_reset = (terminated | truncated) & self._resets_itself
        is_cut = truncated | (self._steps >= (self.time_limit or np.inf))
        observations, signals = list(self._latest), []
        for i, was_reset in enumerate(self._was_reset):
            own = _own_info(info, i)
            if terminated[i] or truncated[i]:
                require(
                    "final_obs" in own
                    if was_reset
                    else not {"final_obs", "final_observation"} & {*own},
                    f"{self._name} does not reset as its metadata['autoreset_mode'] says, so the "
                    "last step of an episode would be false. It must say SAME_STEP if it resets "
                    "in that step, and only then, and must then give info['final_obs'].",
                )
            if was_reset:
                observations[i], own = own["final_obs"], own.get("final_info", own)
            signals.append(self._read_info(own))
            if self.masks:
                ends = {"terminated": terminated[i], "truncated": is_cut[i]}
                observations[i] = last = self._observed(observations[i], own, **ends)
                self._latest[i] = self._started(self._latest[i], info, i) if was_reset else last
        columns = {name: np.array([x[name] for x in signals], np.float32) for name in signals[0]}
        return state, Outcome(
            self._stack(observations), REWARD.stack(list(reward)), terminated, is_cut, columns
        )

    def restart(
        self, state: Options, obs: PyTree, done: jax.Array, key: jax.Array
    ) -> tuple[Options, PyTree]:
        if not done.any():
            return state, obs
        self._steps[done], latest = 0, self._stack(self._latest)
        if not (mask := np.array(done & ~self._was_reset)).any():
            return state, latest
        with self.env.watching():
            obs, info = self._vector.reset(options={**state, "reset_mask": mask})
        starts = self._each(obs)
        for i, own in enumerate(starts) if self.spec.masked else ():
            earlier = with_mask(own, self._latest[i][ACTION_MASK])
            starts[i] = self._started(own, info, i) if mask[i] else earlier
        fresh = self._stack(starts)
        pairs = zip(jax.tree.leaves(latest), jax.tree.leaves(fresh), strict=True)
        require(
            all(np.array_equal(old[~mask], new[~mask], equal_nan=True) for old, new in pairs),
            f"{self._name} ignores the option reset_mask, or a wrapper around it does, so each "
            f"reset would add a false step. {_REMEDY}",
        )
        return state, fresh

    def close(self) -> None:
        self.env.close()

    def _each(self, obs: PyTree) -> list[PyTree]:
        return list(iterate(self._vector.observation_space, obs))

    def _started(self, obs: PyTree, info: Any, i: int) -> PyTree:
        """Return one environment's first observation with any mask, given the info of all."""
        return self._observed(obs, _own_info(info, i)) if self.spec.masked else obs

    def _observed(self, obs: PyTree, info: dict[str, Any], **ends: bool) -> PyTree:
        mask = self.masks(obs, info, None, **ends) if self.masks else None
        return obs if mask is None else with_mask(obs, mask)

    def _stack(self, observations: list[PyTree]) -> PyTree:
        values: list[Any] = []
        for obs in observations:
            self._reader.split(obs, values)
        return self._reader.stack(values)


def _autoreset_mode(vector: gymnasium.vector.VectorEnv) -> AutoresetMode:
    """Some classes share one `metadata` among their instances, so their attribute comes first."""
    declared, inner = vector.metadata.get("autoreset_mode"), vector.unwrapped
    if vector.metadata is inner.metadata:
        declared = getattr(inner, "autoreset_mode", declared)
    return AutoresetMode(declared or AutoresetMode.NEXT_STEP)


def _require_reset_to_cancel_autoreset(vector: gymnasium.vector.VectorEnv) -> None:
    """Refuse those of Gymnasium's classes that spend a step on a reset which has been made."""
    require(
        not isinstance(vector, AsyncVectorEnv) or vector.shared_memory,
        "With shared_memory=False, an AsyncVectorEnv adds a false step after each episode. Make it "
        "with shared_memory=True or with autoreset_mode='Disabled'.",
    )
    require(
        all(base.__name__ != "FunctionalJaxVectorEnv" for base in type(vector).__mro__),
        f"{type(vector).__name__} adds a false step after each episode. {_REMEDY}",
    )


def _allow_partial_resets(layer: Any) -> None:
    """Gymnasium's normaliser refuses them for the sake of its statistics, which are frozen here."""
    while isinstance(layer, VectorWrapper):
        if type(layer).reset is gymnasium.wrappers.vector.NormalizeObservation.reset:
            layer.reset = functools.partial(VectorObservationWrapper.reset, layer)  # type: ignore[method-assign, arg-type]
        layer = layer.env


def _own_info(info: Any, i: int) -> dict[str, Any]:
    """Return one environment's entries of a vector environment's info."""
    if isinstance(info, list):
        return info[i]
    return {
        name: _own_info(x, i) if isinstance(x, dict) else x[i]
        for name, x in info.items()
        if isinstance(x, dict) or getattr(x, "ndim", 0) > 0
        if f"_{name}" not in info or info[f"_{name}"][i]
    }
