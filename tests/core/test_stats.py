import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxrl_hier.core import ReturnScale, RunningStats

update, update_scale = jax.jit(RunningStats.update), jax.jit(ReturnScale.update)


@given(arrays(np.float32, (4, 5, 3), elements=st.floats(-100, 100, width=32)), arrays(bool, (4, 5)))
def test_merged_batches_give_the_moments_of_the_kept_values(values, keep):
    keep[-1, -1] = True
    stats = RunningStats.init((3,))
    for batch in zip(values, keep, strict=True):
        stats = update(stats, *batch)
    np.testing.assert_allclose(stats.mean, values[keep].mean(0), atol=1e-3)
    np.testing.assert_allclose(stats.variance, values[keep].var(0), atol=1e-2, rtol=1e-4)


def test_standardize_leaves_a_constant_entry_near_zero():
    values = jnp.array([[1.0, 1234.567], [5.0, 1234.567]] * 7)
    stats = RunningStats.init((2,)).update(values)
    np.testing.assert_allclose(stats.standardize(values[:2]), [[-1, 0], [1, 0]], atol=0.05)


def test_recent_statistics_forget_at_a_fixed_rate():
    stats = RunningStats.init().update(jnp.zeros(1000))
    for _ in range(3):
        stats = stats.recent(jnp.ones(5), batches=4)
    np.testing.assert_allclose(stats.mean, 1 - 0.8**3, rtol=1e-6)


def assert_moments_of(stats, values):
    """Allow a few units in the mean's last place, which also enter the variance between batches."""
    values = np.float64(values)
    mean, std = values.mean(), values.std()
    np.testing.assert_allclose(stats.count, values.size)
    np.testing.assert_allclose(stats.mean, mean, rtol=2e-7, atol=1e-2 * std)
    np.testing.assert_allclose(stats.std, std, rtol=1e-3, atol=1e-8 * abs(mean))
    np.testing.assert_allclose(stats.rms, np.hypot(mean, std), rtol=1e-3)


@settings(max_examples=60)
@given(st.floats(-12, 18), st.floats(-1, 7), st.sampled_from([-1, 1]))
@example(18.5, 6, 1)
def test_moments_hold_at_any_size_and_offset(size, offset, sign):
    noise = np.random.default_rng(0).normal(size=(3, 1000))
    values, stats = np.float32(10**size * (noise + sign * 10**offset)), RunningStats.init()
    for batch in values:
        stats = update(stats, batch)
    assert_moments_of(stats, values)


@pytest.mark.parametrize("offset", [0, 1e5])
def test_a_batch_of_millions_keeps_its_precision(offset):
    values = np.float32(offset + np.random.default_rng(0).normal(size=3_000_000))
    assert_moments_of(update(RunningStats.init(), values), values)


@given(st.floats(allow_nan=False, allow_infinity=False, allow_subnormal=False, width=32))
@example(float(np.finfo(np.float32).max))
def test_a_constant_of_any_size_has_no_variance_beyond_rounding(value):
    batch = np.full(1000, value, np.float32)
    stats = update(update(update(RunningStats.init(), batch), batch), batch)
    np.testing.assert_allclose([stats.mean, stats.rms], [value, abs(value)], 1e-6, 1e-18)
    assert stats.std <= 1e-6 * abs(value) and abs(stats.standardize(value)) < 0.1


def test_an_outlier_whose_square_overflows_is_counted_and_a_larger_one_saturates():
    values = np.float32([1e20, *[0] * 999])
    assert_moments_of(update(RunningStats.init(), values), values)
    stats = update(update(RunningStats.init(), 1e18 * values), values)
    np.testing.assert_allclose(stats.mean, 1e38 / 2000, rtol=1e-6)
    assert np.isfinite(stats.variance) and stats.standardize(1e38) == 10


@pytest.mark.parametrize("ignored", [np.nan, np.inf, 1e38])
def test_values_that_are_not_kept_have_no_effect(ignored):
    values = np.float32([1, ignored, 5])
    assert update(RunningStats.init(), values, np.array([True, False, True])) == (2, 3, 4)
    for stats in (RunningStats.init(), RunningStats(*jnp.array([7, 1e30, 0.1]))):
        assert update(stats, values, np.zeros(3, bool)) == stats
        assert update(stats, values[:0]) == stats


@pytest.mark.parametrize(("count", "size"), [(1e7, 1), (1e9, 64)])
def test_small_batches_still_move_the_moments_after_a_huge_count(count, size):
    values = np.float32(np.random.default_rng(0).normal(1001, 0.5, (100_000, size)))
    start = RunningStats(*jnp.array([count, 1000, 1]))
    stats, _ = jax.lax.scan(lambda stats, batch: (stats.update(batch), None), start, values)
    fraction, values = values.size / (count + values.size), np.float64(values)
    shift = fraction * (values.mean() - 1000)
    variance = 1 - fraction + fraction * np.mean((values - 1000) ** 2) - shift**2
    np.testing.assert_allclose(stats.mean - 1000, shift, rtol=0.25)
    np.testing.assert_allclose(stats.variance - 1, variance - 1, rtol=0.05)


def test_a_slow_drift_far_from_zero_is_followed():
    """Each batch moves the mean by far less than its last digit, from the first hundred on."""
    means = np.float32(1e5 + np.linspace(0, 3, 50_000))

    def step(stats, mean):
        return stats.update(mean + jnp.array([-1.0, 1.0])), None

    stats, _ = jax.lax.scan(step, RunningStats.init(), means)
    np.testing.assert_allclose(stats.mean, 1e5 + 1.5, rtol=0, atol=0.2)
    np.testing.assert_allclose(stats.variance, 1 + 3**2 / 12, rtol=0.1)


@given(st.floats(0, 15), st.sampled_from([0, 1e4]))
def test_the_return_scale_equals_a_plain_loop_for_rewards_of_any_size(size, offset):
    rng = np.random.default_rng(0)
    rewards = np.float32(10**size * (offset + rng.normal(size=(50, 4))) / (1 + offset))
    restart, sums = rng.random((50, 4)) < 0.1, [np.zeros(4)]
    for reward, restarts in zip(rewards, restart, strict=True):
        sums.append(0.9 * sums[-1] * ~restarts + reward)
    scale = update_scale(ReturnScale.init(4), rewards, discount=0.9, restart=restart)
    np.testing.assert_allclose(scale.normalize(rewards), rewards / np.std(sums[1:]), rtol=1e-4)
