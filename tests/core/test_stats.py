import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxrl_hier.core import RunningStats

update = jax.jit(RunningStats.update)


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
