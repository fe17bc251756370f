"""Batched NumPy functions, as functions of one item that compiled code can call."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, index
from jaxrl_hier.planning._scoring import StepFn


def step_on_host(step: Callable[..., PyTree]) -> StepFn:
    """Wrap `(x [N, ...], action [N, A], rng, ...) -> (next x, reward [N], continues [N])`."""

    def seeded(
        x: PyTree, action: np.ndarray, bits: np.ndarray, *args: Any, **kwargs: Any
    ) -> PyTree:
        results = tuple(step(x, action, np.random.default_rng(bits[0]), *args, **kwargs))
        require(len(results) == 3, "step must return the next state, the reward and continues.")
        return results

    def one(x: PyTree, action: jax.Array, key: jax.Array, *args: Any, **kwargs: Any) -> PyTree:
        results = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), (x, 0.0, 0.0))
        return _call("step", seeded, results, x, action, jax.random.key_data(key), *args, **kwargs)

    return one


def scalar_on_host(name: str, function: Callable[..., PyTree]) -> Callable[..., jax.Array]:
    """Wrap a function that gives one number for each row of its arguments."""
    return lambda *args, **kwargs: _call(name, function, jnp.zeros(()), *args, **kwargs)


def _call(name: str, function: Callable, results: PyTree, /, *args: Any, **kwargs: Any) -> PyTree:
    """Call a function with the axes that `vmap` adds joined as the first.

    A step is called once for each scenario, with only the last of those axes, which is the plans'.
    """
    own_axes = jnp.ndim(jax.tree.leaves(args)[0])

    def batched(*given: PyTree) -> PyTree:
        shape = np.shape(jax.tree.leaves(given)[0])
        leading = shape[: len(shape) - own_axes]
        count = math.prod(leading[-1:] if name == "step" else leading)

        def joined(x: jax.Array) -> np.ndarray:  # The function may write to this copy.
            return np.array(x).reshape(math.prod(leading) // count, count, *x.shape[len(leading) :])

        def parted(example: jax.Array, *calls: np.ndarray) -> np.ndarray:
            wanted, x = (count, *example.shape), np.asarray(calls[0])
            require(
                x.shape in ((), wanted),
                f"The NumPy {name} must return shape {list(wanted)}, got {list(x.shape)}.",
            )
            require(
                np.can_cast(x.dtype, example.dtype, "same_kind"),
                f"The NumPy {name} returns {x.dtype} for a state of {example.dtype}. Give floats.",
            )
            stacked = np.array([np.broadcast_to(x, wanted) for x in calls], example.dtype)
            return stacked.reshape(leading + example.shape)

        given = jax.tree.map(joined, given)
        calls = (index(given, i) for i in range(math.prod(leading) // count))
        return jax.tree.map(parted, shapes, *(function(*x, **named) for x, named in calls))

    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), results)
    return jax.pure_callback(batched, shapes, args, kwargs, vmap_method="broadcast_all")
