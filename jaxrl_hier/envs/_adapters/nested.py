"""Reaches every wrapper and environment inside another, also in a vector environment's workers."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

T = TypeVar("T")


def visit(env: Any, function: Callable[[Any], T], *, held: bool = False) -> list[T]:
    """Return the results of a picklable function on each layer, in each sub-environment too.

    With `held`, that includes the environments that a layer keeps in any attribute.
    """
    results, layers, seen = [], [env], set()
    for layer in layers:
        if id(layer) in seen:
            continue
        seen.add(id(layer))
        results.append(function(layer))
        if isinstance(layer, gymnasium.Wrapper | VectorWrapper):
            layers.append(layer.env)
        elif isinstance(layer, SyncVectorEnv):
            layers += layer.envs
        elif isinstance(layer, AsyncVectorEnv):
            layer.set_attr("_jaxrl_hier_call", _call_with_own_env)
            work = functools.partial(visit, function=function, held=held)
            results += [x for own in layer.call("_jaxrl_hier_call", work) for x in own]
        if held:
            layers += [x for _, x in attributes(layer) if isinstance(x, gymnasium.Env | VectorEnv)]
    return results


def attributes(owner: Any) -> list[tuple[str, Any]]:
    """Return an object's attributes with their names. A container stands for its items."""
    found = []
    for name, value in getattr(owner, "__dict__", {}).items():
        items = value.values() if isinstance(value, dict) else value
        found += [(name, x) for x in (items if isinstance(value, dict | list | tuple) else [value])]
    return found


def has_class(layer: Any, *names: str) -> bool:
    """Tell whether a class or one of its bases has one of the names, without importing it."""
    return any(base.__name__ in names for base in type(layer).__mro__)


def _call_with_own_env(function: Callable[[gymnasium.Env], T]) -> T:
    """Gymnasium's worker calls this as an attribute of its `env`, and passes no `self`."""
    return function(sys._getframe(1).f_locals["env"])
