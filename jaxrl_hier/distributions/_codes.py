"""The one-hot codes of an action's discrete entries, end to end, and masks of the same layout."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jaxrl_hier.distributions._groups import Groups


def by_entry(
    function: Callable[[jax.Array], jax.Array],
    x: jax.Array,
    sizes: Sequence[int],
    padding: float = -jnp.inf,
) -> jax.Array:
    """Apply a function along the last axis to each entry's block of `x [..., sum(sizes)]`.

    It must keep the shape, and be indifferent to any `padding` after a block.
    """
    if len(sizes) == 1:
        return function(x)
    groups = Groups(tuple(sizes), (len(sizes),))
    return groups.join_choices([function(block) for block in groups.split_choices(x, padding)])


def best_codes(scores: jax.Array, sizes: Sequence[int], mask: jax.Array | None = None) -> jax.Array:
    """Return the code of each entry's legal value with the highest score, or the first of equals.

    So a legal code stays as it is, and an illegal one becomes that of the first legal value. An
    entry with no legal value is not masked.
    """
    if mask is not None:
        mask = by_entry(lambda x: x | ~x.any(-1, keepdims=True), mask, sizes, False)
        scores = jnp.where(mask, jnp.maximum(scores, jnp.finfo(jnp.float32).min), -jnp.inf)
    return by_entry(lambda x: jax.nn.one_hot(x.argmax(-1), x.shape[-1]), scores, sizes)


def likely_mask(predicted: jax.Array, sizes: Sequence[int]) -> jax.Array:
    """Turn a prediction of a mask's flags into a mask. A true mask stays as it is.

    A value counts as legal if it is at least half as likely to be as its entry's likeliest.
    """
    return by_entry(lambda x: 2 * x >= x.max(-1, keepdims=True), jnp.maximum(predicted, 0), sizes)
