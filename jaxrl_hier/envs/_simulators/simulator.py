"""An environment's complete state as part of its observation, and rollouts from that state."""

import threading
from collections.abc import Callable
from typing import Any, Protocol

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier.core import PyTree, encode
from jaxrl_hier.core._spaces import choice_sizes, first_choice, leaf_spaces, leaf_values, nest
from jaxrl_hier.distributions import MultiCategorical
from jaxrl_hier.envs._interface import JaxEnv
from jaxrl_hier.envs._masks import MaskReader, space_with_mask
from jaxrl_hier.envs._vector import JaxState, JaxVectorEnv


class Simulator(Protocol):
    space: gymnasium.Space

    def snapshot(self, env: Any) -> PyTree:
        """Return the state of a live environment, without its wrappers, as a member of `space`."""

    def rewards(self, key: jax.Array, state: PyTree, actions: PyTree) -> jax.Array:
        """Return `[J, H]` for `actions [J, H, ...]`, with zeros once the task has ended."""


class WithState(gymnasium.ObservationWrapper):
    """Observes a Dict of the "observation" and the "state", from which `simulate` rolls out."""

    def __init__(self, env: gymnasium.Env, simulator: Simulator) -> None:
        super().__init__(env)
        self.observation_space = spaces.Dict(
            observation=env.observation_space, state=simulator.space
        )
        self.simulate: Callable[[jax.Array, PyTree, PyTree], jax.Array] = simulator.rewards
        self._snapshot = simulator.snapshot

    def observation(self, observation: Any) -> Any:
        return {"observation": observation, "state": self._snapshot(self.unwrapped)}


class JaxSimulator(Simulator):
    """Rolls out plans in a `JaxEnv`, compiled.

    With `masks`, a plan's first step must be legal. A later illegal choice is replaced.
    """

    def __init__(self, env: JaxEnv, repeat: int, masks: MaskReader | None = None) -> None:
        self._env, self._repeat, self._masks = env, repeat, masks
        leaves, self._structure = jax.tree.flatten(
            jax.eval_shape(env.reset, jax.random.PRNGKey(0))[0]
        )
        self._are_keys = [jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in leaves]
        plain = jax.eval_shape(self._plain, leaves)
        self.space = spaces.Tuple(_anything(x.shape, x.dtype) for x in plain)

    def snapshot(self, env: Any) -> PyTree:
        return tuple(map(np.array, self._plain(jax.tree.leaves(env._state))))

    def rewards(self, key: jax.Array, state: PyTree, actions: PyTree) -> jax.Array:
        count, horizon = jax.tree.leaves(actions)[0].shape[:2]
        seen, space = self._env.observation_space, self._env.action_space
        mask = None
        if self._masks:
            seen = space_with_mask(seen, space)
            mask = jnp.ones((count, sum(choice_sizes(space))), bool)
        envs = JaxVectorEnv(self._env, count, None, self._repeat, (), seen, self._masks)

        def step(carry: PyTree, inputs: PyTree) -> tuple[PyTree, jax.Array]:
            (state, ended, mask), (action, key) = carry, inputs
            action = action if mask is None else _made_legal(space, action, mask)
            state, outcome = envs.step(state, action, key)
            following = state, ended | outcome.terminated, envs.spec.action_mask(outcome.obs)
            return following, jnp.where(ended, 0, outcome.reward)

        both = zip(state, self._are_keys, strict=True)
        state = [jax.random.wrap_key_data(x) if is_key else x for x, is_key in both]
        states = jax.tree.unflatten(
            self._structure, [jnp.broadcast_to(x, (count, *x.shape)) for x in state]
        )
        start = JaxState(states, jnp.zeros(count, jnp.int32), {}), jnp.zeros(count, bool), mask
        by_step = jax.tree.map(lambda x: x.swapaxes(0, 1), actions)
        return jax.lax.scan(step, start, (by_step, jax.random.split(key, horizon)))[1].T

    def _plain(self, leaves: list[jax.Array]) -> list[jax.Array]:
        both = zip(leaves, self._are_keys, strict=True)
        return [jax.random.key_data(x) if is_key else x for x, is_key in both]


class HostSimulator(Simulator):
    """Rolls out plans one by one in a second environment. A state is the bits of float64s.

    As it stands, it serves Gymnasium's classic-control tasks, which keep all in `state`.
    """

    def __init__(self, twin: gymnasium.Env, repeat: int) -> None:
        self._twin, self._repeat, self._lock = twin, repeat, threading.Lock()
        twin.reset(seed=0)
        self.space = spaces.Box(0, 2**32 - 1, self.snapshot(twin.unwrapped).shape, np.uint32)

    def snapshot(self, env: Any) -> np.ndarray:
        return np.concatenate([np.ravel(x) for x in self._values(env)], dtype=float).view(np.uint32)

    def rewards(self, key: jax.Array, state: PyTree, actions: PyTree) -> jax.Array:
        def on_host(state: jax.Array, actions: jax.Array) -> np.ndarray:
            held = np.repeat(np.asarray(actions), self._repeat, 1)
            with self._lock:
                rewards = self._roll_out(np.array(state).view(float), held)
            return rewards.reshape(*actions.shape[:2], -1).sum(-1).astype(np.float32)

        shape = jax.ShapeDtypeStruct(actions.shape[:2], np.float32)
        return jax.pure_callback(on_host, shape, state, actions, vmap_method="sequential")

    def _roll_out(self, values: np.ndarray, plans: np.ndarray) -> np.ndarray:
        all_rewards = np.zeros(plans.shape[:2])
        for plan, rewards in zip(plans, all_rewards, strict=True):
            self._restore(values)
            for t, action in enumerate(plan):
                _, rewards[t], terminated, *_ = self._twin.step(action)
                if terminated:
                    break
        return all_rewards

    def _values(self, env: Any) -> list[Any]:
        return [env.state]

    def _restore(self, values: np.ndarray) -> None:
        self._twin.reset()
        self._twin.unwrapped.state = values.copy()  # type: ignore[attr-defined]


def _made_legal(space: gymnasium.Space, actions: PyTree, mask: jax.Array) -> PyTree:
    """Replace each choice in `actions [J, ...]` that the mask forbids by the first legal one."""
    parts = []
    for part, x in zip(leaf_spaces(space), leaf_values(space, actions), strict=True):
        if sizes := choice_sizes(part):
            own, mask = jnp.split(mask, [sum(sizes)], -1)
            start = first_choice(part).ravel()
            codes = encode(spaces.MultiDiscrete([*sizes], start=start), x.reshape(len(x), -1))
            legal = MultiCategorical(codes, sizes, start=start, mask=own, dtype=x.dtype).mode()
            x = legal.reshape(x.shape)
        parts.append(x)
    return nest(space, parts)


def _anything(shape: tuple[int, ...], dtype: Any) -> spaces.Box:
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, shape, dtype)
