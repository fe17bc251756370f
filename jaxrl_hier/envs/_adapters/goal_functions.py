"""A goal task's `compute_reward` and `compute_terminated`, made callable from compiled code."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import UsageError
from jaxrl_hier.core import GoalFunctions, PyTree
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.core._tracing import is_traced
from jaxrl_hier.envs._adapters.to_gymnasium import ToGymnasium
from jaxrl_hier.envs._adapters.wrappers import checked_layer, layers
from jaxrl_hier.envs._checks import Field, as_info
from jaxrl_hier.envs._goal_info import restored

RESULTS = {
    "compute_reward": ("one real number", np.float32),
    "compute_terminated": ("True or False", np.bool_),
}
Method = Callable[[PyTree, PyTree, Mapping[str, Any]], Any]


class Judge:
    """A spare environment that only evaluates goals. It is opened when it is first needed.

    A task's methods may change it, as by drawing a new goal, so no environment in use can serve.
    The spare takes the numbers with which `env` starts each episode, so it follows a curriculum. If
    `env` is `alone`, its simulator may admit no other, and the spare is closed at once.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        make: Callable[[], gymnasium.Env],
        entries: Collection[str],
        *,
        alone: bool,
    ) -> None:
        self._in_use, self._make, self._entries, self._alone = env, make, entries, alone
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
        """These are the spare environment's methods, and the info of its first step."""
        checked = checked_layer(self._in_use)
        try:
            env = self._closing.enter_context(self._make())
            start = env.reset(seed=0)
            env.action_space.seed(0)
            action = checked_layer(env).random_action(*start)
            example = dict(as_info(unchecked(env).step(action)[4]))
            env = unchecked(env)
        except Exception:  # A simulator that is in use may refuse in any way.
            env, example = _detached(checked.env), restored(dict.fromkeys(self._entries, 0.0), {})
        if self._alone:
            self._closing.close()
        checked.after_reset = functools.partial(_copy_numbers, checked.env, env)
        return {name: find_method(env, name) for name in RESULTS}, example

    def _callable_from_jit(self, name: str) -> Any:
        if (layer := _owner(self._in_use, name)) is None:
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
    return checked_layer(env).env


def find_method(env: gymnasium.Env, name: str) -> Method | None:
    """Return the outermost such method. A reward passes through the reward wrappers around it."""
    if (owner := _owner(env, name)) is None:
        return None
    method = getattr(owner.jax_env if isinstance(owner, ToGymnasium) else owner, name)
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


def _copy_numbers(source: gymnasium.Env, target: gymnasium.Env) -> None:
    for old, new in zip(layers(source), layers(target), strict=False):
        vars(new).update(
            {k: x for k, x in vars(old).items() if isinstance(x, int | float | np.number)}
        )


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
    method whose answers differ is called that way from then on. So is one that gets entries of the
    info, since a rare event in one step could be charged to the whole batch.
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
        """Judge steps that have the leading axes of `blank`."""
        count = math.prod(blank.shape)
        achieved, desired, entries = jax.tree.map(
            lambda x: np.array(x).reshape(count, *np.shape(x)[blank.ndim :]), arguments
        )
        goals = self._own("achieved_goal", achieved), self._own("desired_goal", desired)
        is_batch = count > 1 and not entries
        results = self._at_once(goals, count) if self._takes_batches and is_batch else None
        if results is None or self._checked < self._CHECKED_STEPS:
            leaves, structure = jax.tree.flatten(goals)
            steps = map(structure.unflatten, zip(*leaves, strict=True))  # type: ignore[attr-defined]
            pairs = zip(steps, self._infos(entries, count), strict=True)
            singly = self._field.stack([call(self._name, self._method, *x, y) for x, y in pairs])
            if is_batch:
                self._takes_batches = results is not None and np.array_equal(results, singly)
                self._checked += count
            results = singly
        return results.reshape(blank.shape)

    def _infos(self, entries: dict[str, np.ndarray], count: int) -> list[dict[str, Any]]:
        """Return each step's info, without the entries that it lacked."""
        infos = [dict(self._example) for _ in range(count)]
        for key, values in restored(entries, self._example).items():
            for i in np.flatnonzero(~np.isnan(values).reshape(count, -1).any(1)):
                infos[i][key] = values[i]
        return infos

    def _at_once(self, goals: PyTree, count: int) -> np.ndarray | None:
        with contextlib.suppress(Exception):  # A function of one step may fail in any way.
            achieved, desired = jax.tree.map(np.copy, goals)
            answer = self._method(achieved, desired, dict(self._example))  # type: ignore[misc]
            results: np.ndarray = np.asarray(answer, self._dtype)
            if results.shape == (count,):
                return results
        return None

    def _own(self, name: str, goals: PyTree) -> PyTree:
        is_known = isinstance(self._space, spaces.Dict) and name in self._space.spaces
        return in_own_dtypes(self._space[name], goals) if is_known else goals  # type: ignore[index]
