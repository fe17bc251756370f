"""Working across the hidden axes of `vmap` and of devices."""

from collections.abc import Callable

import jax

from jaxrl_hier.core._protocol import PyTree

DATA_AXIS = "data"
_MANY = 256


@jax.custom_batching.custom_vmap
def any_over_batch(flag: jax.Array) -> jax.Array:
    """Return the flag, or under `vmap` one flag for all: whether any element's is true.

    A `cond` on it can skip work that no element needs. On a batched flag it would run both sides.
    """
    return flag


@any_over_batch.def_vmap
def _any_over_batch(_: int, __: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return any_over_batch(flags.any()), False


def if_any(flags: jax.Array, work: Callable[[], PyTree], unchanged: PyTree) -> PyTree:
    """Skip `work` that gives `unchanged` unless one of the `flags` is true.

    An accelerator waits for the host at a branch, so there many flags always do the work.
    """

    def branched() -> PyTree:
        return jax.lax.cond(any_over_batch(flags.any()), work, lambda: unchanged)

    if flags.size < _MANY:
        return branched()
    return jax.lax.platform_dependent(cpu=branched, default=work)


def shard_batch(batch: PyTree, axis: int) -> PyTree:
    """In a data-parallel run, share an axis of every array out over the devices."""
    if DATA_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return batch
    return jax.lax.with_sharding_constraint(batch, jax.P(*[None] * axis, DATA_AXIS))
