"""A goal task's `compute_reward` and `compute_terminated`, made callable from compiled code."""

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import UsageError
from jaxrl_hier.core import GoalFunctions, PyTree, index
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.envs._adapters.to_gymnasium import ToGymnasium
from jaxrl_hier.envs._adapters.wrappers import Checked, layers
from jaxrl_hier.envs._checks import Field, as_info, is_traced
from jaxrl_hier.envs._goal_info import restored

RESULTS = {
    "compute_reward": ("one real number", np.float32),
    "compute_terminated": ("True or False", np.bool_),
}
Method = Callable[[PyTree, PyTree, Mapping[str, Any]], Any]


class Judge:
    """A copy of the environment that only judges goals. It is opened when it is first needed.

    A task's methods may change it, as by drawing a new goal, so no environment in play can serve.
    """

    def __init__(
        self, env: gymnasium.Env, make: Callable[[], gymnasium.Env], entries: Collection[str]
    ) -> None:
        self._in_play, self._make, self._entries = env, make, entries
        self._closing = contextlib.ExitStack()

    def close(self) -> None:
        self._closing.close()
        vars(self).pop("opened", None)

    def goal_functions(self) -> GoalFunctions | None:
        """Return the outermost layers' functions, or None if there is no `compute_reward`."""
        reward, terminated = map(self._callable_from_jit, RESULTS)
        return reward and GoalFunctions(reward, terminated)

    @functools.cached_property
    def opened(self) -> tuple[dict[str, Method | None], dict[str, Any]]:
        """These are the copy's methods, and the info of its first step."""
        try:
            env = self._make()
        except UsageError:  # Only one can be open.
            methods = {name: find_method(self._in_play, name, _detached) for name in RESULTS}
            return methods, restored(dict.fromkeys(self._entries, 0.0), {})
        self._closing.callback(env.close)
        env.reset(seed=0)
        env.action_space.seed(0)
        example = dict(as_info(unchecked(env).step(env.action_space.sample())[4]))
        return {name: find_method(env, name) for name in RESULTS}, example

    def _callable_from_jit(self, name: str) -> Any:
        if (layer := _owner(self._in_play, name)) is None:
            return None
        field = Field(f"The result of {name}", *RESULTS[name])
        if not isinstance(layer, ToGymnasium):
            return _OnHost(self, name, field, layer.observation_space)

        def compiled(achieved: PyTree, desired: PyTree, entries: dict[str, jax.Array]) -> Any:
            with jax.core.eval_context():
                methods, example = self.opened
            info = {**example, **restored(entries, example, jnp)}
            return field.traced(call(name, methods[name], achieved, desired, info))[0]

        return compiled


def unchecked(env: gymnasium.Env) -> gymnasium.Env:
    """Return the layer whose steps still have their whole info."""
    return next(layer.env for layer in layers(env) if isinstance(layer, Checked))


def find_method(
    env: gymnasium.Env, name: str, detach: Callable[[Any], Any] = lambda layer: layer
) -> Method | None:
    """Return the outermost such method. A reward passes through the reward wrappers around it."""
    if (owner := _owner(env, name)) is None:
        return None
    method = getattr(owner.jax_env if isinstance(owner, ToGymnasium) else detach(owner), name)
    outer = layers(env)[: layers(env).index(owner)] if name == "compute_reward" else []
    changes = [x.reward for x in reversed(outer) if isinstance(x, gymnasium.RewardWrapper)]
    return lambda *arguments: functools.reduce(lambda x, f: f(x), changes, method(*arguments))


def call(name: str, method: Method | None, *arguments: PyTree) -> Any:
    """Call a method on one step. A `compute_terminated` that is only a stub never terminates."""
    try:
        return method(*arguments) if method else False
    except Exception as error:  # Users' code may raise anything.
        if isinstance(error, NotImplementedError) and name == "compute_terminated":
            return False
        cause = f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")
        remedy = "It must judge one step, from the two goals and that step's info."
        if is_traced(arguments):
            remedy += " In a JaxEnv, write it with jax.numpy."
        raise UsageError(
            f"The environment's {name}(achieved_goal, desired_goal, info) fails with {cause}. "
            + remedy
        ) from error


def in_own_dtypes(space: gymnasium.Space, values: PyTree) -> PyTree:
    """Give values the dtypes that the environment's own have."""
    pairs = zip(leaf_values(space, values), leaf_spaces(space), strict=True)
    return nest(space, [x.astype(part.dtype) for x, part in pairs])


def _owner(env: gymnasium.Env, name: str) -> gymnasium.Env | None:
    def has_method(layer: gymnasium.Env) -> bool:
        holder = layer.jax_env if isinstance(layer, ToGymnasium) else layer
        return callable(getattr(holder, name, None))

    return next(filter(has_method, layers(env)), None)


def _detached(layer: gymnasium.Env) -> gymnasium.Env:
    """Return a layer that shares its simulator, but not its attributes, arrays or generator."""
    twin = object.__new__(type(layer))
    for name, value in vars(layer).items():
        is_state = isinstance(value, np.ndarray | np.random.Generator)
        vars(twin)[name] = copy.deepcopy(value) if is_state else value
    if isinstance(twin, gymnasium.Wrapper):
        twin.env = _detached(twin.env)
    return twin


class _OnHost:
    """Calls a method of a Gymnasium environment from compiled code, on a whole batch at once.

    Gymnasium-Robotics asks for methods that take batches, but many take only one step, and some of
    those give a wrong answer for a batch. So the first batches are also judged step by step, and a
    method whose answers differ is called that way from then on.
    """

    _CHECKED_STEPS = 20_000

    def __init__(self, judge: Judge, name: str, field: Field, space: gymnasium.Space) -> None:
        self._judge, self._name, self._field, self._space = judge, name, field, space
        self._dtype = RESULTS[name][1]
        self._takes_batches, self._checked = True, 0

    def __call__(self, achieved: PyTree, desired: PyTree, info: dict[str, jax.Array]) -> Any:
        with jax.core.eval_context():
            methods, self._example = self._judge.opened
        self._method = methods[self._name]
        if not is_traced((achieved, desired, info)):
            return self._answer(np.zeros(()), achieved, desired, info)
        result = jax.ShapeDtypeStruct((), self._dtype)
        arguments = np.float32(0), achieved, desired, info
        return jax.pure_callback(self._answer, result, *arguments, vmap_method="broadcast_all")

    def _answer(self, blank: Any, *arguments: PyTree) -> np.ndarray:
        """Judge steps that have the leading axes of `blank`, grouped by the entries they lack."""
        count = math.prod(blank.shape)
        achieved, desired, entries = jax.tree.map(
            lambda x: np.array(x).reshape(count, *np.shape(x)[blank.ndim :]), arguments
        )
        goals = self._own("achieved_goal", achieved), self._own("desired_goal", desired)
        info = restored(entries, self._example)
        absent = [np.isnan(x).reshape(count, -1).any(1) for x in info.values()]
        if not np.any(absent):
            return self._alike((*goals, info), count).reshape(blank.shape)
        results = np.zeros(count, self._dtype)
        patterns, groups = np.unique(absent, axis=1, return_inverse=True)
        for group, pattern in enumerate(patterns.T):
            rows = np.flatnonzero(groups.ravel() == group)
            present = dict(itertools.compress(info.items(), ~pattern))
            results[rows] = self._alike(index((*goals, present), rows), len(rows))
        return results.reshape(blank.shape)

    def _alike(self, batch: PyTree, count: int) -> np.ndarray:
        results = self._at_once(batch, count) if self._takes_batches and count > 1 else None
        if results is None or self._checked < self._CHECKED_STEPS:
            leaves, structure = jax.tree.flatten(batch)
            steps = map(structure.unflatten, zip(*leaves, strict=True))  # type: ignore[attr-defined]
            singly = self._field.stack(
                [call(self._name, self._method, a, d, self._example | x) for a, d, x in steps]
            )
            if count > 1:
                self._takes_batches = results is not None and np.array_equal(results, singly)
            results, self._checked = singly, self._checked + count
        return results

    def _at_once(self, batch: PyTree, count: int) -> np.ndarray | None:
        with contextlib.suppress(Exception):  # A function of one step may fail in any way.
            achieved, desired, info = jax.tree.map(np.copy, batch)
            answer = self._method(achieved, desired, self._example | info)  # type: ignore[misc]
            results: np.ndarray = np.asarray(answer, self._dtype)
            if results.shape == (count,):
                return results
        return None

    def _own(self, name: str, goals: PyTree) -> PyTree:
        is_known = isinstance(self._space, spaces.Dict) and name in self._space.spaces
        return in_own_dtypes(self._space[name], goals) if is_known else goals  # type: ignore[index]
