"""The distributions from which CEM draws candidates: one for each kind of action."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier.distributions._codes import best_codes, by_entry


class Noise(NamedTuple):
    color: float
    antithetic: bool


class Continuous:
    """Gaussians, clipped to a box `[A]`, or to one for each step `[H, A]`.

    A *draw* is what the proposal is refitted to. The scoring function sees its `actions`.
    """

    def __init__(self, low: ArrayLike, high: ArrayLike, noise: Noise) -> None:
        low, high = jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in (low, high)))
        bounded = jnp.isfinite(high - low)
        self.center = jnp.where(bounded, (high + low) / 2, jnp.clip(0, low, high))
        self.spread = jnp.where(bounded, (high - low) / 2, 1)
        self._low, self._high, self._noise = low, high, noise

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Draw what `draw` needs, `[iterations, J, H, A]`."""
        iterations, count, *plan = shape
        drawn = (iterations, math.ceil(count / 2) if self._noise.antithetic else count, *plan)
        noise = jax.random.normal(key, (math.prod(drawn),)).reshape(drawn)  # flat compiles sooner
        if self._noise.color:
            noise = jnp.einsum("ij,...ja->...ia", _coloring(plan[0], self._noise.color), noise)
        return jnp.concatenate([noise, -noise], 1)[:, :count] if self._noise.antithetic else noise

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

    def __init__(self, sizes: tuple[int, ...], noise: Noise, mask: jax.Array | None) -> None:
        super().__init__(np.full(sum(sizes), -1), np.ones(sum(sizes)), noise)
        self._sizes, self._mask = sizes, mask

    def draw(self, mean: jax.Array, std: jax.Array, noise: jax.Array) -> jax.Array:
        norm = functools.partial(jnp.linalg.norm, axis=-1, keepdims=True)
        return by_entry(lambda x: x / norm(x), mean + std * noise, self._sizes, 0)

    def actions(self, draws: jax.Array) -> jax.Array:
        return best_codes(draws, self._sizes, self._mask)


class Categorical(Scores):
    """One-hot draws. The mean holds the probabilities. The std and the colour are not used."""

    def __init__(self, sizes: tuple[int, ...], noise: Noise, mask: jax.Array | None) -> None:
        super().__init__(sizes, noise, mask)
        self.center = jnp.asarray(1 / np.repeat(sizes, sizes), float)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.gumbel(key, (math.prod(shape),)).reshape(shape)

    def draw(self, mean: jax.Array, std: jax.Array, noise: jax.Array) -> jax.Array:
        """If no legal choice has any probability, all are equally likely."""
        return self.actions(jnp.log(jnp.maximum(mean, 1e-30)) + noise)

    def resumed(self, mean: jax.Array) -> jax.Array:
        """Go halfway to uniform, as a choice of probability 0 would never come back."""
        return (mean + self.center) / 2


class Mixed(Continuous):
    """Continuous entries and then discrete ones, which are drawn independently."""

    def __init__(self, box: Continuous, choices: Scores) -> None:
        self._box, self._choices, self._size = box, choices, box.center.shape[-1]

        def joined(first: jax.Array, second: jax.Array) -> jax.Array:
            return jnp.concatenate([first, jnp.tile(second, (*first.shape[:-1], 1))], -1)

        self.center = joined(box.center, choices.center)
        self.spread = joined(box.spread, choices.spread)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        parts = zip((self._box, self._choices), jax.random.split(key), strict=True)
        drawn = [x.noise(key, (*shape[:-1], x.center.shape[-1])) for x, key in parts]
        return jnp.concatenate(drawn, -1)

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
