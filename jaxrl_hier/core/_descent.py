"""Gradient descent, as every learner here takes it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from jaxrl_hier.core._batches import in_pieces, row_count
from jaxrl_hier.core._protocol import Metrics, PyTree
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.core._trees import index


def gradient_step(
    loss_fn: Callable[[PyTree], tuple[jax.Array, Metrics]],
    params: PyTree,
    opt_state: optax.OptState,
    optimizer: optax.GradientTransformation,
) -> tuple[PyTree, optax.OptState, Metrics]:
    """Take one step on `loss_fn(params) -> (loss, metrics)`. The metrics gain `gradient_norm`."""
    gradient, metrics = jax.grad(loss_fn, has_aux=True)(params)
    metrics = metrics | {"gradient_norm": _norm(gradient)}
    return *_apply_gradient(gradient, params, opt_state, optimizer), metrics


def fit_epochs(
    loss_fn: Callable[[PyTree, jax.Array, PyTree], tuple[jax.Array, Metrics]],
    params: PyTree,
    opt_state: optax.OptState,
    optimizer: optax.GradientTransformation,
    key: jax.Array,
    data: PyTree,
    *,
    epochs: int,
    batch_size: int,
    chunk_size: int,
) -> tuple[PyTree, optax.OptState, Metrics]:
    """Descend `loss_fn(params, key, batch)`, a mean over a batch, in passes over `data [N, ...]`.

    The shuffled minibatches are equal, and as near to `batch_size` as N allows. Each one's gradient
    is summed over chunks of at most `chunk_size` samples. The metrics are means over all steps.
    """
    order_key, loss_key = jax.random.split(key)
    data = jax.tree.map(jnp.asarray, data)
    count = row_count(data)
    batches = minibatches_per_epoch(count, batch_size)
    order_keys = jax.random.split(order_key, epochs)
    orders = jax.vmap(lambda key: shuffled_indices(key, count))(order_keys)
    minibatches = orders[:, : count - count % batches].reshape(epochs * batches, -1)

    def step(carry: PyTree, inputs: PyTree) -> tuple[PyTree, Metrics]:
        params, opt_state = carry
        minibatch, key = inputs

        def add(total: PyTree, chunk: jax.Array) -> tuple[PyTree, Metrics]:
            own_key = jax.random.fold_in(key, chunk[0])
            gradient, metrics = jax.grad(loss_fn, has_aux=True)(params, own_key, index(data, chunk))
            weight = len(chunk) / len(minibatch)
            return optax.tree.add_scale(total, weight, gradient), optax.tree.scale(weight, metrics)

        gradient, parts = optax.tree.zeros_like(params), []
        for chunks in in_pieces(minibatch, chunk_size):
            gradient, part = scan(add, gradient, chunks)
            parts.append(part)
        metrics = jax.tree.map(lambda *parts: jnp.concatenate(parts).sum(0), *parts)
        metrics |= {"gradient_norm": _norm(gradient)}
        return _apply_gradient(gradient, params, opt_state, optimizer), metrics

    inputs = minibatches, jax.random.split(loss_key, len(minibatches))
    (params, opt_state), metrics = scan(step, (params, opt_state), inputs)
    return params, opt_state, jax.tree.map(jnp.mean, metrics)


def shuffled_indices(key: jax.Array, count: int) -> jax.Array:
    """Return the numbers below `count` in a random order.

    On a CPU, XLA sorts bare integers several times as fast as pairs. So where the shuffle takes
    long, and an index leaves 16 bits to spare, each index is sorted with random bits before it.
    """
    if not 2**10 <= count <= 2**16:
        return jax.random.permutation(key, count)
    width = (count - 1).bit_length()
    tagged = jax.random.bits(key, (count,), jnp.uint32) << width | jnp.arange(count, dtype="uint32")
    return (jnp.sort(tagged, stable=False) % 2**width).astype(int)


def minibatches_per_epoch(count: int, batch_size: int) -> int:
    return max(round(count / batch_size), 1)


def _norm(gradient: PyTree) -> jax.Array:
    """Return the Euclidean norm. On a CPU, JAX 0.10 vectorises a product with ones, but no sum."""
    if jax.__version_info__ >= (0, 11):
        return optax.tree.norm(gradient)
    squares = [jnp.atleast_2d(x * x) for x in jax.tree.leaves(gradient)]
    return jnp.sqrt(sum((jnp.ones(x.shape[-2], x.dtype) @ x).sum() for x in squares))


def _apply_gradient(
    gradient: PyTree,
    params: PyTree,
    opt_state: optax.OptState,
    optimizer: optax.GradientTransformation,
) -> tuple[PyTree, optax.OptState]:
    updates, opt_state = optimizer.update(gradient, opt_state, params)
    return optax.apply_updates(params, updates), opt_state
