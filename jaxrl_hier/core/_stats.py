"""Running moments, for normalising observations and rewards."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp


class RunningStats(NamedTuple):
    """Mean and population variance of all values seen, element by element."""

    count: jax.Array  # type: ignore[assignment]
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def init(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape))

    def update(self, values: jax.Array, keep: jax.Array | None = None) -> "RunningStats":
        """Merge in `values [..., *shape]`, or only those where `keep [...]` is true.

        With a share w of the total count in the new batch, and d the difference of the two means,
        the variance becomes (1 - w) old + w new + w (1 - w) d².
        """
        values = values.reshape(-1, *self.mean.shape)
        weight = jnp.ones(len(values)) if keep is None else keep.ravel().astype(jnp.float32)
        added = weight.sum()
        weight /= jnp.maximum(added, 1)
        mean = jnp.tensordot(weight, values, 1, precision="highest")
        variance = jnp.tensordot(weight, (values - mean) ** 2, 1, precision="highest")
        share, gap = added / jnp.maximum(self.count + added, 1), mean - self.mean
        return RunningStats(
            count=self.count + added,
            mean=self.mean + share * gap,
            variance=(1 - share) * (self.variance + share * gap**2) + share * variance,
        )

    @property
    def std(self) -> jax.Array:
        return jnp.sqrt(self.variance)

    @property
    def rms(self) -> jax.Array:
        return jnp.sqrt(self.variance + self.mean**2)

    def standardize(self, x: jax.Array) -> jax.Array:
        """Return (x - mean) / std, clipped to ±10.

        The deviation has a floor relative to the mean, so rounding in a constant entry stays small.
        """
        return jnp.clip((x - self.mean) / (self.std + 1e-5 * jnp.abs(self.mean) + 1e-8), -10, 10)
