"""Distributions over integers."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxrl_hier._errors import require
from jaxrl_hier.distributions._independent import Independent, broadcast_floats


class MultiCategorical(Independent):
    """Independent choices: part k is `start[k]` plus an index below `sizes[k]`.

    Args:
        logits: `[..., sum(sizes)]`, one block for each part, in row-major order.
        sizes: an integer array of any shape, which is the shape of an action.
        start: the lowest value of each part.
        temperature: divides the logits. A value below 1e-4 is raised to 1e-4.
        mask: shaped like the logits, and false for forbidden choices. A part with no choice left
            is an error. Under `jit`, where no error can be raised, that part is not masked.
        dtype: the integer type of the actions.

    A value outside the space, fractional ones included, has log-probability -∞.
    """

    def __init__(
        self,
        logits: ArrayLike,
        sizes: Any,
        *,
        start: ArrayLike = 0,
        temperature: ArrayLike = 1.0,
        mask: ArrayLike | None = None,
        dtype: DTypeLike = int,
    ) -> None:
        sizes = np.asarray(sizes)
        super().__init__(sizes.ndim)
        (self.logits,) = broadcast_floats(logits)
        require(
            self.logits.shape[-1:] == (sizes.sum(),),
            f"Parts of sizes {sizes} take logits [..., {sizes.sum()}], got {self.logits.shape}.",
        )
        choices = np.arange(sizes.max())
        legal: Any = choices < sizes[..., None]
        offsets = np.cumsum(sizes).reshape(sizes.shape) - sizes
        entries = np.where(legal, offsets[..., None] + choices, 0)
        if mask is not None:
            allowed = legal & jnp.asarray(mask, bool)[..., entries]
            possible = allowed.any(-1, keepdims=True)
            if not isinstance(possible, jax.core.Tracer):
                require(possible.all(), "The mask forbids every choice of an action.")
            legal = jnp.where(possible, allowed, legal)

        forbidden = jnp.isneginf(self.logits)  # -∞ must not meet a learned temperature
        tempered = jnp.where(forbidden, 0, self.logits) / jnp.maximum(temperature, 1e-4)
        limit = jnp.finfo(tempered.dtype).max
        tempered = jnp.clip(tempered, -limit, limit)
        self._padded = jnp.where(legal & ~forbidden[..., entries], tempered[..., entries], -jnp.inf)
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        self._start = jnp.broadcast_to(jnp.asarray(start, dtype), self._padded.shape[:-1])

    def _parts(self) -> distrax.Categorical:
        return distrax.Categorical(self._padded)

    def _sample_n(self, key: jax.Array, n: int) -> jax.Array:
        return self._start + super()._sample_n(key, n).astype(self._start.dtype)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        index = jnp.asarray(value) - self._start.astype(int)
        chosen = index[..., None] == np.arange(self._padded.shape[-1])
        log_probs = jnp.where(chosen, jax.nn.log_softmax(self._padded), 0).sum(-1)
        return self._sum(jnp.where(chosen.any(-1), log_probs, -jnp.inf))

    def mode(self) -> jax.Array:
        return self._start + super().mode().astype(self._start.dtype)

    def part_entropies(self) -> jax.Array:
        """Return each part's entropy, `[..., *sizes.shape]`."""
        return self._parts().entropy()

    def part_kl_divergences(self, other: "MultiCategorical") -> jax.Array:
        """Return each part's KL divergence from this to `other`, `[..., *sizes.shape]`."""
        self._require_like(other)
        return self._parts().kl_divergence(other._parts())


class Categorical(MultiCategorical):
    """One choice, with probabilities `softmax(logits / temperature)`. See `MultiCategorical`."""

    def __init__(
        self,
        logits: ArrayLike,
        *,
        start: ArrayLike = 0,
        temperature: ArrayLike = 1.0,
        mask: ArrayLike | None = None,
        dtype: DTypeLike = int,
    ) -> None:
        size = np.shape(logits)[-1]
        super().__init__(logits, size, start=start, temperature=temperature, mask=mask, dtype=dtype)


class Bernoulli(Independent):
    """Independent int8 bits, each 1 with probability `sigmoid(logit)`."""

    def __init__(self, logits: ArrayLike, *, event_ndim: int = 1) -> None:
        super().__init__(event_ndim)
        (self.logits,) = broadcast_floats(logits)

    def _parts(self) -> distrax.Bernoulli:
        # An infinite logit is a certain bit, whose gradient would be 0 · ∞.
        logits = jnp.where(jnp.isinf(self.logits), jax.lax.stop_gradient(self.logits), self.logits)
        return distrax.Bernoulli(logits, dtype=jnp.int8)

    def mode(self) -> jax.Array:
        return (self.logits > 0).astype(jnp.int8)

    def mean(self) -> jax.Array:
        return jax.nn.sigmoid(self.logits)
