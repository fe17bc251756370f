"""Several streams of reward, each with its own value, as in Burda et al. 2019 (arXiv:1810.12894).

T is time, B the number of environments and K the number of streams.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_hier.actor_critic._returns import gae
from jaxrl_hier.core import PyTree, ReturnScale, select
from jaxrl_hier.core._shapes import Shapes


class RewardStream(NamedTuple):
    """A reward for which the critic learns a value of its own."""

    sources: Mapping[str, float]
    """The stream is the sum of these named rewards, each times its factor."""
    weight: float = 1.0
    """The stream's advantage enters the policy's with this weight."""
    episodic: bool = True
    """Returns stop where an episode ends. Otherwise they run on through the reset."""


def stream_rewards(
    streams: Mapping[str, RewardStream],
    rewards: Mapping[str, jax.Array],
    scales: Mapping[str, ReturnScale],
    *,
    first: jax.Array,
    discount: float,
    normalize: bool = True,
) -> tuple[jax.Array, dict[str, ReturnScale]]:
    """Return the streams' rewards `[T, B, K]` from named `rewards [T, B]`, and the updated scales.

    Each is divided by the standard deviation of its running discounted sum (Burda et al. 2018,
    arXiv:1808.04355). `first [T, B]` marks the steps that begin an episode.
    """
    shapes = Shapes()
    first = shapes.mask("first", first, "T, B")
    shapes.check_tree("rewards", dict(rewards), "T, B")
    columns, updated = [], {}
    for name, stream in streams.items():
        reward = jnp.array([w * rewards[source] for source, w in stream.sources.items()]).sum(0)
        restart = first & stream.episodic
        updated[name] = scales[name].update(reward, discount=discount, restart=restart)
        columns.append(updated[name].normalize(reward) if normalize else reward)
    return jnp.stack(columns, -1), updated


def stream_advantages(
    streams: Mapping[str, RewardStream],
    rewards: jax.Array,
    values: jax.Array,
    next_values: jax.Array,
    reset_values: jax.Array,
    *,
    terminated: jax.Array,
    truncated: jax.Array,
    discount: float,
    lam: float,
) -> tuple[jax.Array, jax.Array]:
    r"""Return the streams' weighted advantage `[T, B]`, and their value targets `[T, B, K]`.

    $$A = \sum_{k=1}^{K} w_k A_k, \qquad y_k = A_k + V_k$$

    Here $A_k$ is the `gae` of stream $k$, and $w_k$ its `weight`, as in Burda et al. 2019
    (arXiv:1810.12894). Rewards, values and `next_values` are `[T, B, K]`, and the last are those of
    the observations before any reset. `reset_values [B, K]` are those of the first observation
    after a reset that follows the last step.
    """
    shapes = Shapes()
    shapes.fix("K", len(streams), "streams")
    for name, x in {"rewards": rewards, "values": values, "next_values": next_values}.items():
        shapes.check(name, x, "T, B, K")
    shapes.check("reset_values", reset_values, "B, K")
    terminated = shapes.mask("terminated", terminated, "T, B")
    truncated = shapes.mask("truncated", truncated, "T, B")
    onward = across_resets(terminated | truncated, values, next_values, reset_values)
    columns = [
        gae(
            rewards[..., k],
            values[..., k],
            (next_values if stream.episodic else onward)[..., k],
            terminated=terminated & stream.episodic,
            truncated=truncated & stream.episodic,
            discount=discount,
            lam=lam,
        )
        for k, stream in enumerate(streams.values())
    ]
    each = jnp.stack(columns, -1)
    weights = jnp.array([stream.weight for stream in streams.values()])
    return (each * weights).sum(-1), each + values


def across_resets(done: jax.Array, before: PyTree, after: PyTree, last: PyTree) -> PyTree:
    """Return what comes `after` each step `[T, B, ...]`, as if episodes ran into each other.

    Where a step is `done [T, B]`, that is what comes `before` the next step, or `last [B, ...]`.
    """
    shapes = Shapes()
    done = shapes.mask("done", done, "T, B")
    shapes.check_tree("before", before, "T, B, *")
    shapes.check_tree("after", after, "T, B, *")
    shapes.check_tree("last", last, "B, *")
    shifted = jax.tree.map(lambda x, end: jnp.concatenate([x[1:], end[None]]), before, last)
    return select(done, shifted, after)
