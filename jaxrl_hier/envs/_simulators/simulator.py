"""An environment's complete state as part of its observation, and rollouts from that state."""

import functools
import threading
from typing import Any, Protocol

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier.core import PyTree, encode, zeros
from jaxrl_hier.core._spaces import choice_sizes, first_choice, leaf_spaces, leaf_values, nest
from jaxrl_hier.distributions import MultiCategorical
from jaxrl_hier.envs._interface import JaxEnv
from jaxrl_hier.envs._masks import MaskReader, space_with_mask
from jaxrl_hier.envs._vector import JaxState, JaxVectorEnv


class Simulator(Protocol):
    """A second instance of an environment, in which plans are tried. `make_simulator` gives one."""

    space: gymnasium.Space

    def snapshot(self, env: Any) -> PyTree:
        """Return the complete state of a live environment, as a member of `space`."""

    def roll_out(self, key: jax.Array, state: PyTree, actions: PyTree) -> tuple[PyTree, ...]:
        """Return the observations, rewards and continues `[J, H, ...]` after `actions [J, H, ...]`.

        Once the task has ended, the last two are 0.
        """


class WithState(gymnasium.ObservationWrapper):
    """Observes a Dict of the "observation" and the "state", from which `roll_out` starts."""

    def __init__(self, env: gymnasium.Env, simulator: Simulator) -> None:
        super().__init__(env)
        self.observation_space = spaces.Dict(
            observation=env.observation_space, state=simulator.space
        )
        self.roll_out, self._snapshot = simulator.roll_out, simulator.snapshot

    def observation(self, observation: Any) -> Any:
        return {"observation": observation, "state": self._snapshot(self)}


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
        return tuple(map(np.array, self._plain(jax.tree.leaves(env.unwrapped._state))))

    def roll_out(self, key: jax.Array, state: PyTree, actions: PyTree) -> tuple[PyTree, ...]:
        count, horizon = jax.tree.leaves(actions)[0].shape[:2]
        seen, space = self._env.observation_space, self._env.action_space
        mask = None
        if self._masks:
            seen = space_with_mask(seen, space)
            mask = jnp.ones((count, sum(choice_sizes(space))), bool)
        envs = JaxVectorEnv(self._env, count, None, self._repeat, (), seen, self._masks)

        def step(carry: PyTree, inputs: PyTree) -> tuple[PyTree, PyTree]:
            (state, ended, mask), (action, key) = carry, inputs
            action = action if mask is None else _made_legal(space, action, mask)
            state, outcome = envs.step(state, action, key)
            reward, ended = jnp.where(ended, 0, outcome.reward), ended | outcome.terminated
            following = state, ended, envs.spec.action_mask(outcome.obs)
            return following, (outcome.obs, reward, 1.0 - ended)

        both = zip(state, self._are_keys, strict=True)
        state = [jax.random.wrap_key_data(x) if is_key else x for x, is_key in both]
        states = jax.tree.unflatten(
            self._structure, [jnp.broadcast_to(x, (count, *x.shape)) for x in state]
        )
        start = JaxState(states, jnp.zeros(count, jnp.int32), {}), jnp.zeros(count, bool), mask
        swapped = functools.partial(jax.tree.map, lambda x: x.swapaxes(0, 1))
        inputs = swapped(actions), jax.random.split(key, horizon)
        return tuple(swapped(jax.lax.scan(step, start, inputs)[1]))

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
        self.space = spaces.Box(0, 2**32 - 1, self.snapshot(twin).shape, np.uint32)
        self._observed: gymnasium.Space = twin.observation_space

    def snapshot(self, env: Any) -> np.ndarray:
        values = self._values(env.unwrapped)
        return np.concatenate([np.ravel(x) for x in values], dtype=float).view(np.uint32)

    def roll_out(self, key: jax.Array, state: PyTree, actions: PyTree) -> tuple[PyTree, ...]:
        shapes = self._shapes(actions)
        return tuple(
            jax.pure_callback(self._on_host, shapes, state, actions, vmap_method="sequential")
        )

    def _shapes(self, actions: jax.Array) -> PyTree:
        def of_plans(x: np.ndarray) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*actions.shape[:2], *x.shape), x.dtype)

        return jax.tree.map(of_plans, (zeros(self._observed), np.float32(0), np.float32(0)))

    def _on_host(self, state: jax.Array, actions: jax.Array) -> PyTree:
        held = np.repeat(np.asarray(actions), self._repeat, 1)
        with self._lock:
            parts, rewards, continues = self._step_through(np.array(state).view(float), held)
        last = np.s_[:, self._repeat - 1 :: self._repeat]
        obs = nest(self._observed, [x[last] for x in parts])
        results = obs, rewards.reshape(*actions.shape[:2], -1).sum(-1), continues[last]
        return jax.tree.map(lambda x, shape: x.astype(shape.dtype), results, self._shapes(actions))

    def _step_through(self, values: np.ndarray, plans: np.ndarray) -> tuple[PyTree, ...]:
        """Return a list of the observations' parts, the rewards and the continues of each step."""
        leading, space = plans.shape[:2], self._observed
        parts = [np.zeros(leading + (x.shape or ()), x.dtype) for x in leaf_spaces(space)]
        rewards, continues = np.zeros((2, *leading))
        for j, plan in enumerate(plans):
            self._restore(values)
            for t, action in enumerate(plan):
                obs, rewards[j, t], terminated, *_ = self._twin.step(action)
                for part, x in zip(parts, leaf_values(space, obs), strict=True):
                    part[j, slice(t, None) if terminated else t] = x
                if terminated:
                    break
                continues[j, t] = 1
        return parts, rewards, continues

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
