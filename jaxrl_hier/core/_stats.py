"""Running moments, for normalising observations and rewards."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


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

    def recent(self, values: jax.Array, *, batches: int) -> "RunningStats":
        """Merge in `values [B, *shape]`, with the past weighing at most `batches` times B."""
        return self._replace(count=jnp.minimum(self.count, batches * len(values))).update(values)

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


class ReturnScale(NamedTuple):
    """The deviation of a running discounted sum of rewards, by which PPO divides them."""

    sums: jax.Array
    """`[copies]`: each environment's latest R."""
    stats: RunningStats

    @classmethod
    def init(cls, copies: int) -> Self:
        return cls(jnp.zeros(copies), RunningStats(jnp.float32(1e-4), jnp.zeros(()), jnp.ones(())))

    def update(
        self, rewards: jax.Array, *, discount: float, restart: ArrayLike = False
    ) -> "ReturnScale":
        """Merge in R_t = γ R_(t-1) + r_t for `rewards [T, copies]`. A `restart` drops R_(t-1)."""

        def step(sums: jax.Array, row: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            return (discount * jnp.where(row[1], 0, sums) + row[0],) * 2

        rows = rewards, jnp.broadcast_to(restart, rewards.shape)
        sums, history = jax.lax.scan(step, self.sums, rows)
        return ReturnScale(sums, self.stats.update(history))

    def normalize(self, rewards: jax.Array) -> jax.Array:
        """Divide by the deviation, which has a floor so that constant sums blow nothing up."""
        return rewards / jnp.maximum(self.stats.std, 1e-2 * jnp.abs(self.stats.mean) + 1e-12)
