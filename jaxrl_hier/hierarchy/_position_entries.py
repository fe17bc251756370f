"""Which entries of a state reveal the position, so that a low-level policy can mask them."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp


class CoMovement(NamedTuple):
    """Sums over steps of the products of the changes of a state `[S]` and a position `[D]`."""

    cross: jax.Array
    r"""`[S, D]`: $\sum \Delta s \, \Delta p^\top$."""
    state: jax.Array
    r"""`[S]`: $\sum (\Delta s)^2$."""
    position: jax.Array
    r"""`[D]`: $\sum (\Delta p)^2$."""

    @classmethod
    def init(cls, state_size: int, position_size: int) -> Self:
        """Return the sums over no steps."""
        return cls(
            jnp.zeros((state_size, position_size)), jnp.zeros(state_size), jnp.zeros(position_size)
        )

    def update(self, state_change: jax.Array, position_change: jax.Array) -> "CoMovement":
        """Add steps whose changes are `[B, S]` and `[B, D]`."""
        return CoMovement(
            self.cross + jnp.matmul(state_change.T, position_change, precision="highest"),
            self.state + (state_change**2).sum(0),
            self.position + (position_change**2).sum(0),
        )

    def tells_position(self) -> jax.Array:
        """Flag the entries `[S]` whose change has a cosine beyond ±0.99 with a coordinate's.

        That finds a coordinate in any units, and an offset from it to a fixed goal.
        """
        lengths = jnp.sqrt(self.state)[:, None] * jnp.sqrt(self.position)
        return (jnp.abs(self.cross) > 0.99 * lengths).any(1)
