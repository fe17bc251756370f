"""Processing a large batch with bounded memory. `rows` is a PyTree of arrays `[N, ...]`."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl_hier.core._protocol import Metrics, PyTree
from jaxrl_hier.core._trees import index, merge_time


def for_device(size: int) -> int:
    """Return a number of rows that suits a CPU's cache, or 32 times that on an accelerator."""
    return size if jax.default_backend() == "cpu" else 32 * size


def row_count(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])


def in_pieces(rows: PyTree, most: int) -> list[PyTree]:
    """Cut the rows, in order, into pieces of at most `most`, as stacks `[pieces, size, ...]`.

    The caller compiles a loop for each stack. So there is one stack if N has a divisor above 1 that
    is at least a quarter of `most`. Otherwise there are two, whose sizes differ by one.
    """
    count = row_count(rows)
    most = max(min(most, count), 1)

    def stack(rows: PyTree, size: int) -> PyTree:
        return jax.tree.map(lambda x: x.reshape(len(x) // size, size, *x.shape[1:]), rows)

    least = min(max(most // 4, 2), most)
    for size in range(most, least - 1, -1):
        if count % size == 0:
            return [stack(rows, size)]
    size, larger_pieces = divmod(count, math.ceil(count / most))
    cut = larger_pieces * (size + 1)
    return [stack(index(rows, slice(cut)), size + 1), stack(index(rows, slice(cut, None)), size)]


def map_chunks(function: Callable[[PyTree], PyTree], rows: PyTree, size: int) -> PyTree:
    """Apply a function that treats rows independently, to `size` of them at a time."""
    count = row_count(rows)
    if count <= size:
        return function(rows)
    rows = jax.tree.map(jnp.asarray, rows)
    chunks = jnp.minimum(jnp.arange(count + -count % size), count - 1).reshape(-1, size)
    results = jax.lax.map(lambda chunk: function(index(rows, chunk)), chunks)
    return index(merge_time(results), slice(count))


def scan_prefetched(
    step: Callable[[PyTree, PyTree], tuple[PyTree, Metrics]],
    carry: PyTree,
    draw: Callable[..., PyTree],
    keys: jax.Array,
    ahead: int = 1,
) -> tuple[PyTree, Metrics]:
    """Scan `step(carry, draw(*keys[i]))`, and return the last carry and the metrics' means.

    Up to `ahead` draws are made at once. That changes no result, and on a CPU a small random draw
    costs as much as a layer of a network.
    """
    if ahead <= 1:
        carry, metrics = jax.lax.scan(lambda carry, keys: step(carry, draw(*keys)), carry, keys)
        return carry, jax.tree.map(jnp.mean, metrics)

    def block(carry: PyTree, keys: jax.Array) -> tuple[PyTree, Metrics]:
        return jax.lax.scan(step, carry, jax.vmap(lambda keys: draw(*keys))(keys))

    history = []
    for blocks in in_pieces(keys, ahead):
        carry, metrics = jax.lax.scan(block, carry, blocks)
        history.append(merge_time(metrics))
    return carry, jax.tree.map(lambda *parts: jnp.concatenate(parts).mean(), *history)
