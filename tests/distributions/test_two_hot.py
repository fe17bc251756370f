import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from one_program import compiled
from scipy import special

from jaxrl_hier import UsageError
from jaxrl_hier.distributions import symexp, symlog, two_hot, two_hot_loss, two_hot_value


def test_symlog_and_symexp_are_inverses_with_a_slope_of_one_at_zero():
    values, logs = [1 - np.e**2, 0, np.e - 1], [-2, 0, 1]
    np.testing.assert_allclose(symlog(jnp.array(values)), logs, atol=1e-6)
    np.testing.assert_allclose(symexp(jnp.array(logs, float)), values, rtol=1e-6)
    assert jax.grad(symlog)(0.0) == jax.grad(symexp)(0.0) == 1


def test_the_weights_lie_on_the_two_nearest_bins_or_on_the_outermost():
    values = jnp.array([0.25 * (np.e - 1), 0, -1e9, np.inf])
    expected = [[0, 0, 0.75, 0.25, 0], [0, 0, 1, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 1]]
    np.testing.assert_allclose(compiled(two_hot)(values, bins=5, limit=2), expected, atol=1e-6)


@given(st.floats(-140, 140))
def test_a_value_comes_back_from_its_weights(value):
    logits = jnp.log(two_hot(value, bins=41, limit=5))
    assert two_hot_value(logits, limit=5) == pytest.approx(value, rel=1e-4, abs=1e-5)


def test_an_uncertain_value_has_its_mean():
    weights = jnp.array([0.9, 0.1]) @ two_hot(jnp.array([0.0, 20]), bins=41, limit=5)
    assert two_hot_value(jnp.log(weights), limit=5) == pytest.approx(2, rel=1e-4)


def test_the_loss_is_a_cross_entropy_that_passes_no_gradient_to_its_target():
    logits, value = jnp.array([0.3, -1.0, 2.0]), 0.25 * (np.e - 1)
    loss, slope = compiled(jax.value_and_grad(two_hot_loss, 1))(logits, value, limit=1)
    assert loss == pytest.approx(-special.log_softmax(logits) @ [0, 0.75, 0.25], rel=1e-5)
    assert slope == 0


@pytest.mark.parametrize(("bins", "limit", "cause"), [(1, 5, "2 bins"), (5, 0, "limit")])
def test_bins_that_cannot_work_are_refused(bins, limit, cause):
    with pytest.raises(UsageError, match=cause):
        two_hot(1.0, bins=bins, limit=limit)
