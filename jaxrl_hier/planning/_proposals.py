"""The distributions from which CEM draws candidates: one for each kind of action."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.distributions._codes import best_codes, by_entry


class Continuous:
    """Gaussians, clipped to a box.

    A *draw* is what the proposal is refitted to. The scoring function sees its `actions`.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, color: float) -> None:
        if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((low, high))):
            require(np.less_equal(low, high).all(), f"low {low} must not exceed high {high}.")
        low, high = jnp.broadcast_arrays(
            *(jnp.atleast_1d(jnp.asarray(x, float)) for x in (low, high))
        )
        bounded = jnp.isfinite(high - low)
        self.center = jnp.where(bounded, (high + low) / 2, jnp.clip(0, low, high))
        self.spread = jnp.where(bounded, (high - low) / 2, 1)
        self._low, self._high, self._color = low, high, color

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Draw what `draw` needs, `[..., H, A]`."""
        white = jax.random.normal(key, shape)
        if not self._color:
            return white
        return jnp.einsum("ij,...ja->...ia", _coloring(shape[-2], self._color), white)

    def draw(self, mean: jax.Array, std: jax.Array, noise: jax.Array) -> jax.Array:
        return self.actions(mean + std * noise)

    def actions(self, draws: jax.Array) -> jax.Array:
        return jnp.clip(draws, self._low, self._high)

    def resumed(self, mean: jax.Array) -> jax.Array:
        """Return the mean from which to go on, given the last decision's."""
        return mean

    def plan(self, mean: jax.Array, elites: jax.Array, weights: jax.Array) -> jax.Array:
        """Return the actions for which a fit stands, given the `elites`' actions."""
        return self.actions(mean)


class Scores(Continuous):
    """Gaussian scores for each entry's choices, scaled to unit length.

    The action is the largest that any `mask [H, A]` allows.
    """

    def __init__(self, sizes: tuple[int, ...], color: float, mask: jax.Array | None) -> None:
        super().__init__(np.full(sum(sizes), -1), np.ones(sum(sizes)), color)
        self._sizes, self._mask = sizes, mask

    def draw(self, mean: jax.Array, std: jax.Array, noise: jax.Array) -> jax.Array:
        norm = functools.partial(jnp.linalg.norm, axis=-1, keepdims=True)
        return by_entry(lambda x: x / norm(x), mean + std * noise, self._sizes, 0)

    def actions(self, draws: jax.Array) -> jax.Array:
        return best_codes(draws, self._sizes, self._mask)


class Categorical(Scores):
    """One-hot draws. The mean holds the probabilities. The std and the colour are not used."""

    def __init__(self, sizes: tuple[int, ...], color: float, mask: jax.Array | None) -> None:
        super().__init__(sizes, color, mask)
        self.center = jnp.asarray(1 / np.repeat(sizes, sizes), float)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.gumbel(key, shape)

    def draw(self, mean: jax.Array, std: jax.Array, noise: jax.Array) -> jax.Array:
        """If no legal choice has any probability, all are equally likely."""
        return self.actions(jnp.log(jnp.maximum(mean, 1e-30)) + noise)

    def resumed(self, mean: jax.Array) -> jax.Array:
        """Go halfway to uniform, as a choice of probability 0 would never come back."""
        return (mean + self.center) / 2


class Mixed(Continuous):
    """Continuous entries and then discrete ones, which are drawn independently."""

    def __init__(self, box: Continuous, choices: Scores) -> None:
        self._box, self._choices, self._size = box, choices, len(box.center)
        self.center = jnp.concatenate([box.center, choices.center])
        self.spread = jnp.concatenate([box.spread, choices.spread])

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        parts = zip((self._box, self._choices), jax.random.split(key), strict=True)
        return jnp.concatenate([x.noise(k, (*shape[:-1], len(x.center))) for x, k in parts], -1)

    def draw(self, mean: jax.Array, std: jax.Array, noise: jax.Array) -> jax.Array:
        return self._both("draw", mean, std, noise)

    def actions(self, draws: jax.Array) -> jax.Array:
        return self._both("actions", draws)

    def resumed(self, mean: jax.Array) -> jax.Array:
        return self._both("resumed", mean)

    def plan(self, mean: jax.Array, elites: jax.Array, weights: jax.Array) -> jax.Array:
        """At each step, average only the elites that share the most of the plan's choices.

        The amount that suits one choice may not suit another.
        """
        codes = self._choices.actions(mean[:, self._size :])
        amounts, chosen = jnp.split(elites, [self._size], -1)
        weights = weights[:, None, None]
        shared = jnp.where(weights > 0, (chosen * codes).sum(-1, keepdims=True), -1)
        weights = jnp.where(shared == shared.max(0), weights, 0)
        amount = self._box.actions((weights * amounts).sum(0) / weights.sum(0))
        return jnp.concatenate([amount, codes], -1)

    def _both(self, method: str, *arrays: jax.Array) -> jax.Array:
        first = getattr(self._box, method)(*(x[..., : self._size] for x in arrays))
        second = getattr(self._choices, method)(*(x[..., self._size :] for x in arrays))
        return jnp.concatenate([first, second], -1)


def _coloring(length: int, exponent: float) -> np.ndarray:
    """Return the matrix that gives white noise the spectrum 1 / f^exponent, at unit variance.

    It filters a sequence of twice the length, so that the end does not wrap round to the start.
    """
    frequencies = np.maximum(np.fft.rfftfreq(2 * length), 0.5 / length)
    autocovariance = np.fft.irfft(frequencies**-exponent)
    lags = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    return np.linalg.cholesky(autocovariance[lags] / autocovariance[0] + 1e-9 * np.eye(length))
