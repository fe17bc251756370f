"""Distributions over integers."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxrl_hier._errors import require
from jaxrl_hier.distributions._groups import Groups
from jaxrl_hier.distributions._independent import Independent, broadcast_floats


class MultiCategorical(distrax.Distribution):
    """Independent choices: part k is `start[k]` plus an index below `sizes[k]`.

    Args:
        logits: `[..., sum(sizes)]`, one block for each part, in row-major order.
        sizes: an integer array of any shape, which is the shape of an action.
        start: the lowest value of each part.
        temperature: divides the logits. A value below 1e-4 is raised to 1e-4.
        mask: shaped like the logits, and false for forbidden choices. A part with no choice left
            is an error. Under `jit`, where no error can be raised, that part is not masked.
        dtype: the integer type of the actions.

    A value outside the space, fractional ones included, has log-probability -∞. The cost follows
    the number of logits, however unequal the parts are.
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
        (self.logits,) = broadcast_floats(logits)
        require(
            self.logits.shape[-1:] == (sizes.sum(),),
            f"Parts of sizes {sizes} take logits [..., {sizes.sum()}], got {self.logits.shape}.",
        )
        self._groups = groups = Groups(tuple(sizes.ravel().tolist()), sizes.shape)

        forbidden = jnp.isneginf(self.logits)  # -∞ must not meet a learned temperature
        tempered = jnp.where(forbidden, 0, self.logits) / jnp.maximum(temperature, 1e-4)
        limit = jnp.finfo(tempered.dtype).max
        tempered = jnp.where(forbidden, -jnp.inf, jnp.clip(tempered, -limit, limit))
        self._padded = groups.split_choices(tempered, -jnp.inf)
        if mask is not None:
            require(
                np.shape(mask)[-1:] == (sizes.sum(),),
                f"Parts of sizes {sizes} take a mask [..., {sizes.sum()}], got {np.shape(mask)}.",
            )
            masks = groups.split_choices(jnp.asarray(mask, bool), False)
            self._padded = list(map(_masked, self._padded, masks))
        shape = groups.join_parts([x[..., 0] for x in self._padded]).shape
        dtype = jax.dtypes.canonicalize_dtype(dtype)
        self._start = jnp.broadcast_to(jnp.asarray(start, dtype), shape)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self._groups.shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self._start.shape[: self._start.ndim - len(self.event_shape)]

    def _sample_n(self, key: jax.Array, n: int) -> jax.Array:
        parts = self._parts()
        keys = [key] if len(parts) == 1 else list(jax.random.split(key, len(parts)))
        draws = [x.sample(seed=k, sample_shape=n) for x, k in zip(parts, keys, strict=True)]
        return self._action(draws)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        def of_group(logits: jax.Array, index: jax.Array) -> jax.Array:
            chosen = index[..., None] == np.arange(logits.shape[-1])
            log_probs = jnp.where(chosen, jax.nn.log_softmax(logits), 0).sum(-1)
            return jnp.where(chosen.any(-1), log_probs, -jnp.inf)

        indices = self._groups.split_parts(jnp.asarray(value) - self._start.astype(int))
        return self._sum(self._groups.join_parts(list(map(of_group, self._padded, indices))))

    def choice_log_probs(self) -> jax.Array:
        """Return every choice's log-probability within its part, `[..., sum(sizes)]`.

        They are in the order of the logits, after the temperature and the mask. A forbidden
        choice has -∞.
        """
        return self._groups.join_choices([jax.nn.log_softmax(x) for x in self._padded])

    def mode(self) -> jax.Array:
        """Return the greedy action."""
        return self._action([x.mode() for x in self._parts()])

    def entropy(self) -> jax.Array:
        return self._sum(self.part_entropies())

    def kl_divergence(self, other_dist: Any, **kwargs: Any) -> jax.Array:
        """Return the KL divergence from this to another of the same family on the same space."""
        return self._sum(self.part_kl_divergences(other_dist))

    def part_entropies(self) -> jax.Array:
        """Return each part's entropy, `[..., *sizes.shape]`."""
        return self._groups.join_parts([x.entropy() for x in self._parts()])

    def part_kl_divergences(self, other: "MultiCategorical") -> jax.Array:
        """Return each part's KL divergence from this to `other`, `[..., *sizes.shape]`."""
        require(
            type(other) is type(self) and other._groups == self._groups,
            f"A {self.name} over shape {self.event_shape} has a KL divergence only to another "
            f"{self.name} over that shape, with parts of the same sizes.",
        )
        pairs = zip(self._parts(), other._parts(), strict=True)
        return self._groups.join_parts([p.kl_divergence(q) for p, q in pairs])

    def _parts(self) -> list[distrax.Categorical]:
        return [distrax.Categorical(logits) for logits in self._padded]

    def _action(self, indices: list[jax.Array]) -> jax.Array:
        return self._start + self._groups.join_parts(indices).astype(self._start.dtype)

    def _sum(self, x: jax.Array) -> jax.Array:
        return x.sum(range(-len(self.event_shape), 0))


def _masked(logits: jax.Array, allowed: jax.Array) -> jax.Array:
    possible = allowed.any(-1, keepdims=True)
    if not isinstance(possible, jax.core.Tracer):
        require(possible.all(), "The mask forbids every choice of an action.")
    return jnp.where(allowed | ~possible, logits, -jnp.inf)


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
