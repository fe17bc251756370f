"""Experience as replay buffers store it and losses read it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_hier.core._protocol import PyTree
from jaxrl_hier.core._trees import select


class Transition(NamedTuple):
    """One transition, or a batch `[B, ...]` of them."""

    obs: PyTree
    action: jax.Array
    reward: jax.Array
    next_obs: PyTree
    continues: jax.Array
    """This multiplies the discount: it is 0 where the task ended, and 1 even at a time limit."""

    def map_obs(self, function: Callable[[PyTree], PyTree]) -> "Transition":
        """Apply a function, such as a normaliser, to both observations."""
        return self._replace(obs=function(self.obs), next_obs=function(self.next_obs))


class Segment(NamedTuple):
    """Up to T consecutive steps of one episode."""

    steps: PyTree
    """`[T, ...]`, with zeros after the last valid step."""
    mask: jax.Array
    """`[T]`, true for valid steps."""
    end: PyTree
    """What only the last step supplies, such as the observation after it."""

    def following(self, values: PyTree, final: PyTree) -> PyTree:
        """Move `values [T, ...]` one step earlier, with `final [...]` after the last valid step."""
        followed = jnp.roll(self.mask, -1, 0).at[-1].set(False)
        return select(~followed, final, jax.tree.map(lambda x: jnp.roll(x, -1, 0), values))
