"""A gated recurrent unit over sequences in which episodes begin."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_hier.networks._mlp import unit_dense


class GRU(nn.Module):
    r"""Maps inputs `[T, ..., X]` to the hidden states `[T, ..., size]` after each of them.

    With $h$ the state before a step, or 0 where `first` is true (Cho et al. 2014, arXiv:1406.1078):

    $$r = \sigma(W_r x + U_r h), \qquad z = \sigma(W_z x + U_z h)$$

    $$h' = z \odot h + (1 - z) \odot \tanh(W_n x + r \odot U_n h)$$

    The products with $x$ are taken for all steps at once, outside the scan.
    """

    size: int

    @nn.compact
    def __call__(self, hidden: jax.Array, inputs: jax.Array, first: jax.Array) -> jax.Array:
        """`hidden [..., size]` precedes the first input, and `first [T, ...]` clears the state."""
        weights = self.param("recurrent", nn.initializers.orthogonal(), (self.size, 3 * self.size))

        def step(hidden: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            projected, first = now
            hidden = jnp.where(first[..., None], 0, hidden)
            from_input, from_state = jnp.split(projected, 3, -1), jnp.split(hidden @ weights, 3, -1)
            reset = nn.sigmoid(from_input[0] + from_state[0])
            keep = nn.sigmoid(from_input[1] + from_state[1])
            hidden = keep * hidden + (1 - keep) * jnp.tanh(from_input[2] + reset * from_state[2])
            return hidden, hidden

        projected = unit_dense(3 * self.size, name="input")(inputs)
        if len(inputs) == 1:
            return step(hidden, (projected[0], first[0]))[0][None]
        return jax.lax.scan(step, hidden, (projected, first))[1]
