"""The shape handling that distributions over arrays share."""

import abc
from typing import Any

import distrax
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier._errors import require


class Independent(distrax.Distribution):
    """Independent parts, of which the last `event_ndim` axes make one event.

    Parameters are broadcast when it is built, and shapes are read from them on demand. So one that
    was built under `vmap` equals one built from the batch.
    """

    def __init__(self, event_ndim: int) -> None:
        self._event_ndim = event_ndim

    @abc.abstractmethod
    def _parts(self) -> distrax.Distribution:
        """Return the distribution of the parts, with the event's axes among its batch axes."""

    @property
    def event_shape(self) -> tuple[int, ...]:
        parts = self._parts()
        return parts.batch_shape[len(self.batch_shape) :] + parts.event_shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        shape = self._parts().batch_shape
        return shape[: len(shape) - self._event_ndim]

    def _sample_n(self, key: jax.Array, n: int) -> jax.Array:
        return self._parts().sample(seed=key, sample_shape=n)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        return self._sum(self._parts().log_prob(jnp.asarray(value)))

    def mode(self) -> jax.Array:
        """Return the greedy action."""
        return self._parts().mode()

    def entropy(self) -> jax.Array:
        return self._sum(self._parts().entropy())

    def kl_divergence(self, other_dist: Any, **kwargs: Any) -> jax.Array:
        """Return the KL divergence from this to another of the same family on the same space."""
        self._require_like(other_dist)
        return self._sum(self._parts().kl_divergence(other_dist._parts()))

    def _require_like(self, other: Any) -> None:
        require(
            type(other) is type(self) and other.event_shape == self.event_shape,
            f"A {self.name} over shape {self.event_shape} has a KL divergence only to another "
            f"{self.name} over that shape.",
        )

    def _sum(self, x: jax.Array) -> jax.Array:
        return x.sum(range(-self._event_ndim, 0))


def broadcast_floats(*values: ArrayLike) -> list[jax.Array]:
    """Broadcast values to one shape, in the floating type of the first."""
    dtype = jnp.result_type(jnp.asarray(values[0]), float)
    return jnp.broadcast_arrays(*(jnp.asarray(value, dtype) for value in values))
