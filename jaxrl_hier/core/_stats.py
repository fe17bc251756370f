"""Running moments, for normalising observations and rewards."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.core._axes import any_over_batch

_Moments = tuple[jax.Array, jax.Array]
_SMALL_FRACTION = 1e-5
"""A batch below this fraction of the count changes the moments by about a rounding error."""
_LONG_BATCH = 2**16
"""A dot product of more values than this gathers a noticeable rounding error."""


class RunningStats(NamedTuple):
    """The mean and population variance of all values seen, element by element.

    In float32, the variance saturates at 3.4e38. The count stops growing after about 2²⁴ updates,
    and from then on the oldest values slowly lose weight.
    """

    count: jax.Array  # type: ignore[assignment]
    mean: jax.Array
    variance: jax.Array

    @classmethod
    def init(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape))

    def update(self, values: jax.Array, keep: jax.Array | None = None) -> "RunningStats":
        """Merge in `values [..., *shape]`, or only those where `keep [...]` is true.

        Let w be the new batch's fraction of the total count, and d the difference of the two means.
        The variance becomes (1 - w) old + w new + w (1 - w) d². Values that are not kept have no
        effect, even if they are NaN.
        """
        values = values.reshape(-1, *self.mean.shape)
        weight = jnp.ones(len(values)) if keep is None else keep.ravel().astype(jnp.float32)
        added = weight.sum()
        weight /= jnp.maximum(added, 1)
        mean = jnp.tensordot(weight, values, 1, precision="highest")
        variance = jnp.tensordot(weight, (values - mean) ** 2, 1, precision="highest")
        fraction, gap = added / jnp.maximum(self.count + added, 1), mean - self.mean
        merged = (
            self.mean + fraction * gap,
            (1 - fraction) * (self.variance + fraction * gap**2) + fraction * variance,
        )

        # Entries that overflowed, or whose rounding error matters, are computed again.
        error = jnp.tensordot(weight, values - mean, 1, precision="highest")
        negligible = jnp.abs(error) <= jnp.minimum(1e-6 * jnp.abs(mean), 1e-3)
        constant = negligible & (variance <= 1.001 * error**2)
        sound = (constant | (error**2 < 1e-4 * variance)) & jnp.isfinite(merged[1])
        sound &= (fraction >= _SMALL_FRACTION) & (len(values) <= _LONG_BATCH)
        moments = _repair(merged, sound, self, values, weight, fraction)
        return RunningStats(self.count + added, *moments)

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
        """Return (x - mean) / std, clipped to ±10.

        The divisor has a floor relative to the mean, so rounding in a constant entry stays small.
        """
        return jnp.clip((x - self.mean) / (self.std + 1e-5 * jnp.abs(self.mean) + 1e-8), -10, 10)


@jax.jit  # Outside `jit`, a bare `cond` would compile again at every call.
def _repair(moments: _Moments, sound: jax.Array, *batch: Any) -> _Moments:
    """Replace the entries that are not sound by those of `_merge_carefully(*batch)`."""

    def repaired() -> _Moments:
        mean, variance = _merge_carefully(*batch)
        return jnp.where(sound, moments[0], mean), jnp.where(sound, moments[1], variance)

    return jax.lax.cond(any_over_batch(~sound.all()), repaired, lambda: moments)


def _merge_carefully(
    old: RunningStats, values: jax.Array, weight: jax.Array, fraction: jax.Array
) -> _Moments:
    """Return the merged mean and variance, for `values [N, ...]` whose `weight [N]` sums to 1."""
    weight = weight.reshape(-1, *[1] * old.mean.ndim)
    values = jnp.where(weight > 0, values, 0).astype(jnp.result_type(values, old.mean))
    limit = jnp.finfo(values.dtype).max

    def average(x: jax.Array) -> jax.Array:
        return jnp.where(weight > 0, weight * x, 0).sum(0)

    # Huge values are measured in a larger unit, so that their squares do not overflow.
    largest = jnp.maximum(jnp.abs(values).max(0, initial=0), jnp.abs(old.mean))
    unit = jnp.where((largest > 2.0**60) & (fraction > 0), 2.0**60, 1).astype(values.dtype)
    values, old_mean, old_variance = values / unit, old.mean / unit, old.variance / unit**2

    new_mean = average(values)
    new_mean += average(values - new_mean)  # A second pass removes the first one's rounding error.
    gap = new_mean - old_mean
    new_variance = average((values - new_mean) ** 2)
    target = new_variance + (1 - fraction) * jnp.minimum(gap**2, limit)

    def move(total: jax.Array, change: jax.Array) -> jax.Array:
        late = fraction < _SMALL_FRACTION
        return jnp.where(late, _add_unbiased(total, change, old.count), total + change)

    mean = move(old_mean, fraction * gap)
    variance = move(old_variance, fraction * (target - old_variance))
    return mean * unit, jnp.minimum(variance * unit**2, limit)


def _add_unbiased(total: jax.Array, change: jax.Array, count: jax.Array) -> jax.Array:
    """Add with stochastic rounding, so that changes below the total's last digit still add up.

    A multiplicative hash of the change and the count stands in for the random number.
    """
    bits = change.astype(jnp.float32).view(jnp.uint32) + jnp.float32(count).view(jnp.uint32)
    noise = (bits * jnp.uint32(2654435761)).astype(total.dtype) / 2.0**32 - 0.5
    return jnp.where(change == 0, total, total + (change + noise * jnp.spacing(total)))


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
        """Merge in R_t = γ R_(t-1) + r_t for `rewards [T, num_envs]`. A `restart` drops R_(t-1)."""

        def step(sums: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            reward, restarts = inputs
            sums = discount * jnp.where(restarts, 0, sums) + reward
            return sums, sums

        inputs = rewards, jnp.broadcast_to(restart, rewards.shape)
        sums, history = jax.lax.scan(step, self.sums, inputs)
        return ReturnScale(sums, self.stats.update(history))

    def normalize(self, rewards: jax.Array) -> jax.Array:
        """Divide by the standard deviation, or by 1% of the mean if that is larger."""
        return rewards / jnp.maximum(self.stats.std, 1e-2 * jnp.abs(self.stats.mean) + 1e-12)
