"""Working through many rows with bounded memory. Rows are a PyTree of `[N, ...]`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxrl_hier.core._protocol import Metrics, PyTree
from jaxrl_hier.core._trees import index, merge_time

DATA_AXIS = "data"


def row_count(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])


@jax.custom_batching.custom_vmap
def in_any_copy(flag: jax.Array) -> jax.Array:
    """Return the flag, or under `vmap` one flag for all: whether any copy's is true.

    A `cond` on it can skip work that no copy needs. On a flag of each copy it would run both sides.
    """
    return flag


@in_any_copy.def_vmap
def _in_any_copy(_: int, __: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return in_any_copy(flags.any()), False


def spread(batch: PyTree, axis: int) -> PyTree:
    """In a data-parallel run, share an axis of every array out over the devices."""
    if DATA_AXIS not in jax.sharding.get_abstract_mesh().axis_names:
        return batch
    return jax.lax.with_sharding_constraint(batch, jax.P(*[None] * axis, DATA_AXIS))


def in_pieces(rows: PyTree, most: int) -> PyTree:
    """Reshape to `[pieces, size, ...]`, with the largest size up to `most` that divides N."""
    count = row_count(rows)
    size = next(size for size in range(max(min(most, count), 1), 0, -1) if count % size == 0)
    return jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), rows)


def map_chunks(function: Callable[[PyTree], PyTree], rows: PyTree, size: int) -> PyTree:
    """Apply a function that treats rows independently, to `size` of them at a time."""
    count = row_count(rows)
    if count <= size:
        return function(rows)
    rows = jax.tree.map(jnp.asarray, rows)
    chunks = jnp.minimum(jnp.arange(count + -count % size), count - 1).reshape(-1, size)
    results = jax.lax.map(lambda chunk: function(index(rows, chunk)), chunks)
    return index(merge_time(results), slice(count))


def scan_draws(
    step: Callable[[PyTree, PyTree], tuple[PyTree, Metrics]],
    carry: PyTree,
    draw: Callable[[jax.Array], PyTree],
    keys: jax.Array,
    ahead: int,
) -> tuple[PyTree, Metrics]:
    """Scan `step(carry, draw(key))`, and return the last carry and the metrics' means.

    Up to `ahead` draws are made at once. That changes no result, and on a CPU a small random draw
    costs as much as a layer of a network.
    """

    def block(carry: PyTree, keys: jax.Array) -> tuple[PyTree, Metrics]:
        return jax.lax.scan(step, carry, jax.vmap(draw)(keys))

    carry, metrics = jax.lax.scan(block, carry, in_pieces(keys, ahead))
    return carry, jax.tree.map(jnp.mean, metrics)


def adam(lr: float, epsilon: float, max_norm: float | None) -> optax.GradientTransformation:
    """Return Adam after an optional clip, on one flat vector, which compiles and runs sooner."""
    clip = optax.identity() if max_norm is None else optax.clip_by_global_norm(max_norm)
    return optax.flatten(optax.chain(clip, optax.adam(lr, eps=epsilon)))


def fit_epochs(
    loss: Callable[[PyTree, jax.Array, PyTree], tuple[jax.Array, Metrics]],
    params: PyTree,
    optimizer: optax.GradientTransformation,
    optimizer_state: optax.OptState,
    key: jax.Array,
    rows: PyTree,
    *,
    epochs: int,
    batch_size: int,
    chunk_size: int,
) -> tuple[PyTree, optax.OptState, Metrics]:
    """Descend `loss(params, key, rows)`, a mean over rows, in passes over shuffled minibatches.

    Minibatches are equal, and as near to `batch_size` as N allows. Each one's gradient is summed
    over chunks of at most `chunk_size` rows. The metrics are means over all steps.
    """
    count, (order_key, loss_key) = row_count(rows), jax.random.split(key)
    rows, batches = jax.tree.map(jnp.asarray, rows), max(round(count / batch_size), 1)
    orders = jax.vmap(lambda key: jax.random.permutation(key, count))(
        jax.random.split(order_key, epochs)
    )
    minibatches = orders[:, : count - count % batches].reshape(epochs * batches, -1)

    def step(carry: PyTree, chosen: PyTree) -> tuple[PyTree, Metrics]:
        (params, state), (minibatch, key) = carry, chosen
        chunks = in_pieces(minibatch, chunk_size)

        def add(total: PyTree, chunk: jax.Array) -> tuple[PyTree, Metrics]:
            own_key = jax.random.fold_in(key, chunk[0])
            gradient, metrics = jax.grad(loss, has_aux=True)(params, own_key, index(rows, chunk))
            return optax.tree.add_scale(total, 1 / len(chunks), gradient), metrics

        gradient, metrics = jax.lax.scan(add, optax.tree.zeros_like(params), chunks)
        change, state = optimizer.update(gradient, state)
        return (optax.apply_updates(params, change), state), metrics

    inputs = minibatches, jax.random.split(loss_key, len(minibatches))
    (params, state), metrics = jax.lax.scan(step, (params, optimizer_state), inputs)
    return params, state, jax.tree.map(jnp.mean, metrics)
