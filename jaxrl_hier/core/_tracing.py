"""Functions as PyTrees, so that a call outside `jit` reuses what an earlier one compiled.

`jit` knows a function by its identity. It would compile each fresh closure again, and would miss a
change in a global that an old one reads. A trace is far cheaper than compiling, and shows both.
"""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxrl_hier.core._protocol import PyTree

_RULES = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "rule")
"""These rules for derivatives and `vmap` are new objects in each trace, and change no value."""


def traced(function: Callable[..., PyTree], *examples: PyTree) -> tuple[PyTree, PyTree]:
    """Return the function for arguments like these, and the shapes of its results.

    The new function is a PyTree, whose leaves are the arrays that the old one reads. Its structure
    equals that of any other which computes the same from them.
    """
    closed, shapes = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*examples)
    program = _Program(closed.jaxpr, jax.tree.structure(shapes))
    return jax.tree_util.Partial(program, list(closed.consts)), shapes


def scan(step: Callable[..., PyTree], start: PyTree, inputs: PyTree, **options: Any) -> PyTree:
    """Do as `jax.lax.scan` does, which outside `jit` would compile each fresh `step` again."""

    def run(start: PyTree, inputs: PyTree) -> PyTree:
        return jax.lax.scan(step, start, inputs, **options)

    if not (is_traced((start, inputs)) or jax.config.values["jax_disable_jit"]):
        program, _ = traced(run, start, inputs)
        if not is_traced(program):  # Programs with equal values may differ in their derivatives.
            return _call(program, start, inputs)
    return run(start, inputs)


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


@jax.jit
def _call(program: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    return program(*arguments)


class _Program:
    def __init__(self, jaxpr: core.Jaxpr, results: Any) -> None:
        self._jaxpr, self._results = jaxpr, results
        self._identity = _described(jaxpr), results

    def __call__(self, arrays: list[jax.Array], *args: PyTree) -> PyTree:
        self._jaxpr = _detached(self._jaxpr)  # A program that runs stays in the cache of `jit`.
        run = core.jaxpr_as_fun(core.ClosedJaxpr(self._jaxpr, arrays))
        return jax.tree.unflatten(self._results, run(*jax.tree.leaves(args)))

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Program) and self._identity == other._identity


def _described(x: Any) -> Hashable:
    """Return what a program, or a parameter of one of its operations, is equal by."""
    if isinstance(x, core.ClosedJaxpr):
        return _described(x.jaxpr), *map(_contents, x.consts)
    if isinstance(x, tuple | list):
        return tuple(map(_described, x))
    if not isinstance(x, core.Jaxpr):
        return x
    numbers: dict[core.Var, int] = {}

    def named(variables: Any) -> Hashable:
        return tuple(
            (
                _contents(v.val)
                if isinstance(v, core.Literal)
                else numbers.setdefault(v, len(numbers)),
                v.aval,
            )
            for v in variables
        )

    parts = [named(x.constvars), named(x.invars)]
    for eqn in x.eqns:
        params = [item for item in eqn.params.items() if item[0] not in _RULES]
        parts.append((eqn.primitive, _described(params), named([*eqn.invars, *eqn.outvars])))
    return *parts, named(x.outvars)


def _detached(x: Any) -> Any:
    """Copy a program's constants.

    As long as its conversion of a float64 array lives, JAX gives that to every trace which reads
    the array, even if it has changed.
    """
    if isinstance(x, core.Literal):
        return core.Literal(_detached(x.val), x.aval)
    if isinstance(x, core.ClosedJaxpr):
        return core.ClosedJaxpr(_detached(x.jaxpr), _detached(x.consts))
    if isinstance(x, core.Jaxpr):
        eqns = [e.replace(invars=_detached(e.invars), params=_detached(e.params)) for e in x.eqns]
        return x.replace(eqns=eqns, outvars=_detached(x.outvars))
    if isinstance(x, dict):
        return {name: _detached(value) for name, value in x.items()}
    if type(x) in (tuple, list):
        return type(x)(map(_detached, x))
    return np.array(x) if isinstance(x, np.ndarray) else x


def _contents(x: Any) -> Hashable:
    """A JAX array never changes, and the program that is compared by its `id` keeps it alive."""
    return ("array", id(x)) if isinstance(x, jax.Array) else np.asarray(x).tobytes()
