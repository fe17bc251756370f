"""Running moments, for normalising observations and rewards."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core._tracing import scan


class RunningStats(NamedTuple):
    """The mean and population variance of all values seen, element by element.

    In float32, the variance saturates at 1.7e38. The count stops growing after about 2²⁴ updates,
    and from then on the oldest values slowly lose weight.
    """

    count: jax.Array  # type: ignore[assignment]
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def init(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape))

    def update(self, values: jax.Array, keep: jax.Array | None = None) -> "RunningStats":
        r"""Merge in `values [..., *shape]`, or only those where `keep [...]` is true.

        With $w$ the new batch's fraction of the total count, the variance becomes

        $$
        (1 - w) \sigma_{\text{old}}^2 + w \sigma_{\text{new}}^2 + w (1 - w) (\mu_{\text{new}} -
        \mu_{\text{old}})^2
        $$

        Values that are not kept have no effect, even if they are NaN.
        """
        values = values.reshape(-1, *self.mean.shape).astype(jnp.result_type(values, self.mean))
        keep = jnp.ones(len(values), bool) if keep is None else keep.ravel().astype(bool)
        added = keep.sum()
        mean, variance = _moments(values, keep)
        fraction = added / jnp.maximum(self.count + added, 1)
        variance += (1 - fraction) * (mean - self.mean) * (mean - self.mean)
        variance = jnp.minimum(variance, jnp.finfo(variance.dtype).max / 2)
        return RunningStats(
            self.count + added,
            _blend(self.mean, mean, fraction),
            _blend(self.variance, variance, fraction),
        )

    def recent(self, values: jax.Array, *, batches: int) -> "RunningStats":
        """Merge in `values [B, *shape]`, with the past weighing at most `batches` times B."""
        return self._replace(count=jnp.minimum(self.count, batches * len(values))).update(values)

    @property
    def std(self) -> jax.Array:
        return jnp.sqrt(self.variance)

    @property
    def rms(self) -> jax.Array:
        """The root mean square."""
        rms = jnp.sqrt(self.variance + self.mean**2)
        return jnp.where(jnp.isinf(rms), jnp.hypot(self.std, self.mean), rms)

    def standardize(self, x: jax.Array) -> jax.Array:
        """Return `(x - mean) / std`, clipped to ±10.

        The divisor has a floor relative to the mean, so rounding in a constant entry stays small.
        """
        return jnp.clip((x - self.mean) / (self.std + 1e-5 * jnp.abs(self.mean) + 1e-8), -10, 10)


def _moments(values: jax.Array, keep: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the mean and variance of those `values [N, ...]` where `keep [N]` is true."""
    weight, limit = 1 / jnp.maximum(keep.sum(), 1), jnp.finfo(values.dtype).max
    keep = keep.reshape(-1, *[1] * (values.ndim - 1))
    # Each term is weighted before it is added or squared, so that large values do not overflow.
    mean = (weight * values).sum(0, where=keep).clip(-limit, limit)
    mean += (weight * (values - mean)).sum(0, where=keep)  # This removes the first rounding error.
    return mean, (weight * (values - mean) * (values - mean)).sum(0, where=keep)


def _blend(old: jax.Array, new: jax.Array, fraction: jax.Array) -> jax.Array:
    """Return (1 - fraction) old + fraction new.

    Late in a run the change is below the last digit of `old`, and would always be rounded away.
    A dither of up to half that digit, hashed from the change, makes the sum right on average.
    """
    change = fraction * (new - old)
    dither = jnp.abs(change).astype(jnp.float32).view(jnp.int32) * 1640531527 / 2.0**31
    late = old + (change + dither * jnp.spacing(old / 2))  # The largest float has no spacing.
    return jnp.where(fraction < 0.5, late, (1 - fraction) * old + fraction * new)


class ReturnScale(NamedTuple):
    """The standard deviation of a running discounted sum of rewards, by which PPO divides them.

    It starts from a mean of 0 and a variance of 1, which weigh as much as 1e-4 values.
    """

    sums: jax.Array
    """`[num_envs]`: each environment's latest R."""
    stats: RunningStats

    @classmethod
    def init(cls, num_envs: int) -> Self:
        return cls(
            jnp.zeros(num_envs), RunningStats(jnp.float32(1e-4), jnp.zeros(()), jnp.ones(()))
        )

    def update(
        self, rewards: jax.Array, *, discount: float, restart: ArrayLike = False
    ) -> "ReturnScale":
        r"""Merge in the running discounted sums of `rewards [T, num_envs]`.

        $$R_t = \gamma R_{t-1} + r_t$$

        A `restart` drops $R_{t-1}$.
        """

        def step(sums: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            reward, restarts = inputs
            sums = discount * jnp.where(restarts, 0, sums) + reward
            return sums, sums

        inputs = rewards, jnp.broadcast_to(restart, rewards.shape)
        sums, history = scan(step, self.sums, inputs)
        return ReturnScale(sums, self.stats.update(history))

    def normalize(self, rewards: jax.Array) -> jax.Array:
        """Divide by the standard deviation, or by 1% of the mean if that is larger."""
        return rewards / jnp.maximum(self.stats.std, 1e-2 * jnp.abs(self.stats.mean) + 1e-12)
