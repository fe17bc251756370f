"""Many environments of one kind behind one interface, compiled or stepped on the host."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import UsageError
from jaxrl_hier.core import EnvSpec, PyTree
from jaxrl_hier.core._axes import if_any
from jaxrl_hier.core._protocol import HELD_STEPS
from jaxrl_hier.core._trees import select
from jaxrl_hier.envs._checks import (
    REWARD,
    TERMINATED,
    TRUNCATED,
    InfoReader,
    ObservationReader,
    as_info,
    split_jax_reset,
    split_jax_step,
)
from jaxrl_hier.envs._goal_info import read_entries
from jaxrl_hier.envs._interface import JaxEnv, Outcome
from jaxrl_hier.envs._masks import MaskReader, with_mask

if TYPE_CHECKING:
    from jaxrl_hier.envs._adapters.goal_functions import Judge

Options = Mapping[str, Any]


class VectorEnv(Protocol):
    """A batch of environments. Observations, actions and flags are `[num_envs, ...]`."""

    spec: EnvSpec
    pure: bool
    """All state is in the PyTree that `reset` returns, so it can be compiled and saved."""
    env: JaxEnv | gymnasium.Env
    """One environment without its wrappers, to ask about the task."""
    time_limit: int | None = None
    """Episodes are truncated after this many simulator steps, if such a limit is known."""
    judge: "Judge | None" = None
    """This spare environment serves the goal functions, and is closed with the batch."""
    masks: MaskReader | None = None
    """This tells where the action masks come from, unless none are looked for."""

    def reset(self, key: jax.Array, options: Options) -> tuple[PyTree, PyTree]:
        """Start them all, and return the state and observations. Restarts reuse the options."""

    def step(self, state: PyTree, action: PyTree, key: jax.Array) -> tuple[PyTree, Outcome]:
        """Step every environment and reset none."""

    def restart(
        self, state: PyTree, obs: PyTree, done: jax.Array, key: jax.Array
    ) -> tuple[PyTree, PyTree]:
        """Reset the environments that are done, and replace their entries of `obs`."""

    def check(self, state: PyTree) -> None:
        """On the host, raise if compiled steps have met a value that must be refused."""
        return None

    def close(self) -> None:
        """Release the environments."""
        if self.judge:
            self.judge.close()


class JaxState(NamedTuple):
    env: PyTree
    time: jax.Array
    """Steps since the reset. Once a value is refused, it stays at -1 - the index of its field."""
    options: Options


class JaxVectorEnv(VectorEnv):
    """A `JaxEnv` under `vmap`, with a time limit and an action repeat."""

    pure = True
    env: JaxEnv

    def __init__(
        self,
        env: JaxEnv,
        num_envs: int,
        time_limit: int | None,
        repeat: int = 1,
        signals: tuple[str, ...] = (),
        observation_space: gymnasium.Space | None = None,
        masks: MaskReader | None = None,
    ) -> None:
        """Any `observation_space` is the agent's: without some entries, and with any mask."""
        self.spec = EnvSpec(
            env.observation_space if observation_space is None else observation_space,
            env.action_space,
            num_envs=num_envs,
            action_repeat=repeat,
            signals=signals,
            masked=bool(masks and masks.source),
        )
        self.env, self.time_limit, self.masks = env, time_limit, masks
        self._observations = ObservationReader(self.spec.observation_space)
        self._info = InfoReader(signals)
        self._scalar_fields = [REWARD, TERMINATED, TRUNCATED, *self._info.fields.values()]

    def reset(self, key: jax.Array, options: Options) -> tuple[JaxState, PyTree]:
        def reset_one(key: jax.Array) -> tuple[PyTree, jax.Array, PyTree]:
            state, obs, info = split_jax_reset(self.env.reset(key, **options))
            obs, kept = self._observed(state, obs, info, False)
            return state, _time_or_refusal(jnp.int32(0), kept), obs

        state, time, obs = jax.vmap(reset_one)(jax.random.split(key, self.spec.num_envs))
        return JaxState(state, time, dict(options)), obs

    def step(self, state: JaxState, action: PyTree, key: jax.Array) -> tuple[JaxState, Outcome]:
        def again(i: jax.Array, so_far: tuple[JaxState, Outcome]) -> tuple[JaxState, Outcome]:
            old, last = so_far
            new, outcome = self._step_once(old, action, jax.random.fold_in(key, i))
            now, before = dict(outcome.info or {}), last.info or {}
            sums = {name: before[name] + now[name] for name in summed}
            outcome = outcome._replace(reward=last.reward + outcome.reward, info=now | sums)
            done = last.terminated | last.truncated
            env, time, outcome = select(done, (*old[:2], last), (*new[:2], outcome))
            return old._replace(env=env, time=time), outcome

        result, repeat = self._step_once(state, action, key), self.spec.action_repeat
        summed = {*self.spec.signals, HELD_STEPS} - {"success"}
        return result if repeat == 1 else jax.lax.fori_loop(1, repeat, again, result)

    def _step_once(
        self, state: JaxState, action: PyTree, key: jax.Array
    ) -> tuple[JaxState, Outcome]:
        limit = self.time_limit or -1

        def step_one(state: PyTree, time: jax.Array, action: PyTree, key: jax.Array) -> PyTree:
            state, outcome = split_jax_step(self.env.step(state, action, key))
            obs, *scalars, info = Outcome(*outcome)
            entries = read_entries(as_info(info), self.spec.goal_info, jnp)
            pairs = zip(
                self._scalar_fields, [*scalars, *self._info.select(info).values()], strict=True
            )
            values, kept = zip(*(field.traced(x) for field, x in pairs), strict=True)
            reward, terminated, truncated, *signals = values
            is_last = self.spec.masked and terminated | truncated | (time + 1 == limit)
            obs, obs_kept = self._observed(state, obs, info, is_last)
            info = entries | dict(zip(self._info.fields, signals, strict=True))
            if self.spec.action_repeat > 1:
                info[HELD_STEPS] = jnp.float32(1)
            time = jnp.where(time < 0, time, _time_or_refusal(time + 1, [*obs_kept, *kept]))
            return state, time, Outcome(obs, reward, terminated, truncated, info)

        keys = jax.random.split(key, self.spec.num_envs)
        env, time, outcome = jax.vmap(step_one)(state.env, state.time, action, keys)
        if self.time_limit:
            outcome = outcome._replace(truncated=outcome.truncated | (time >= self.time_limit))
        return state._replace(env=env, time=time), outcome

    def _observed(self, state: PyTree, obs: PyTree, info: Any, is_last: Any) -> tuple[PyTree, list]:
        """Return the agent's observation, and whether each field and then any mask was kept."""
        if self.masks:
            method = getattr(self.env, "action_masks", None)
            mask = self.masks.pick(obs, info, method and functools.partial(method, state))
            if self.masks.source:
                mask, is_kept = self.masks.field.traced(mask, is_last)
                obs, kept = self._observations.traced(with_mask(obs, mask))
                return obs, [*kept, is_kept]
        return self._observations.traced(obs)

    def restart(
        self, state: JaxState, obs: PyTree, done: jax.Array, key: jax.Array
    ) -> tuple[JaxState, PyTree]:
        old, done = (*state[:2], obs), done & (state.time >= 0)

        def restarted() -> PyTree:
            fresh, fresh_obs = self.reset(key, state.options)
            return select(done, (*fresh[:2], fresh_obs), old)

        # A reset can cost far more than a step, and at most steps no environment needs one.
        kept = jax.tree.map(
            lambda x, new: jnp.asarray(x, new.dtype), old, jax.eval_shape(restarted)
        )
        env, time, obs = if_any(done, restarted, kept)
        return state._replace(env=env, time=time), obs

    def check(self, state: JaxState) -> None:
        if (lowest := int(np.min(jax.device_get(state.time)))) < 0:
            mask = [self.masks.field] if self.masks and self.masks.source else []
            field: Any = [*self._observations.fields, *mask, *self._scalar_fields][-1 - lowest]
            raise UsageError(
                f"{field.name} must be {field.expected}, but the environment gave another value. "
                "Correct the environment. To see its values, step it through ToGymnasium."
            )


def _time_or_refusal(time: jax.Array, kept: Sequence[Any]) -> jax.Array:
    """Return `JaxState.time`, given for each field whether its value was kept."""
    for index, is_kept in enumerate(kept):
        time = jnp.where(is_kept, time, -1 - index)
    return time


class HostVectorEnv(VectorEnv):
    """Gymnasium environments, stepped one after another. Its state is the reset options alone."""

    pure = False

    def __init__(self, envs: Sequence[gymnasium.Env], spec: EnvSpec) -> None:
        """The environments already repeat their actions, and check all but their observations."""
        self.spec = dataclasses.replace(spec, num_envs=len(envs))
        self.env = envs[0].unwrapped
        self._envs, self._reader = envs, ObservationReader(spec.observation_space)
        self._info_names = spec.info_names[1:]  # these follow the success

    def reset(self, key: jax.Array, options: Options) -> tuple[Options, PyTree]:
        seeds = np.random.default_rng(np.asarray(key)).integers(2**31, size=self.spec.num_envs)
        return options, self._reset(dict(enumerate(seeds.tolist())), options)

    def step(self, state: Options, action: PyTree, key: jax.Array) -> tuple[Options, Outcome]:
        leaves, structure = jax.tree.flatten(action)
        unflatten = structure.unflatten  # type: ignore[attr-defined]
        own_actions = map(unflatten, zip(*map(np.array, leaves), strict=True))
        observations: list[Any] = []
        scalars: list[Any] = []
        is_array, names = self._reader.is_array, self._info_names
        for env, own_action in zip(self._envs, own_actions, strict=True):
            obs, reward, terminated, truncated, info = env.step(own_action)
            if is_array and type(obs) is np.ndarray:  # the usual case is spared a call
                observations.append(obs.copy())
            else:
                self._reader.split(obs, observations)
            scalars += (reward, terminated, truncated, info["success"])
            if names:
                scalars += [info[name] for name in names]
        table = np.array(scalars, np.float32).reshape(len(self._envs), -1)
        rewards, terminations, truncations, *values = table.T
        signals = dict(zip(("success", *names), values, strict=True))
        obs = self._reader.stack(observations)
        return state, Outcome(obs, rewards, terminations != 0, truncations != 0, signals)

    def restart(
        self, state: Options, obs: PyTree, done: jax.Array, key: jax.Array
    ) -> tuple[Options, PyTree]:
        if done.any():
            obs, fresh = jax.tree.map(np.array, obs), np.flatnonzero(done)
            starts = self._reset(dict.fromkeys(fresh.tolist()), state)
            for old, new in zip(jax.tree.leaves(obs), jax.tree.leaves(starts), strict=True):
                old[fresh] = new
        return state, obs

    def close(self) -> None:
        super().close()
        for env in self._envs:
            env.close()

    def _reset(self, seeds: Mapping[int, int | None], options: Options) -> PyTree:
        """Reset the environments whose indices are given, and stack their observations."""
        observations: list[Any] = []
        for i, seed in seeds.items():
            obs, _ = self._envs[i].reset(seed=seed, options=dict(options) or None)
            self._reader.split(obs, observations)
        return self._reader.stack(observations)
