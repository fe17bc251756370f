import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from one_program import compiled

from jaxrl_hier import UsageError
from jaxrl_hier.planning import (
    Covariance,
    adapt_covariance,
    constraint_violation,
    cvar,
    limit_rate,
    rank_plans,
    spline_basis,
)

ranked = jax.jit(rank_plans, static_argnums=2)
whole = st.integers(-9, 9).map(float)


@given(
    arrays(np.float32, 7, elements=whole | st.just(np.nan)),
    arrays(np.float32, 7, elements=st.sampled_from([0, 0, 0, 0.5, 2, np.inf, np.nan])),
    st.sampled_from([2.0**-40, 1, 2.0**40]),
    whole,
)
def test_plans_rank_by_violation_and_then_by_score_in_any_units(scores, violations, scale, shift):
    is_known = ~np.isnan(scores) & ~np.isnan(violations)

    def place(i):
        if not is_known[i]:
            return 2, 0
        return (1, violations[i]) if violations[i] > violations[is_known].min() else (0, -scores[i])

    order = ranked(np.float32(scale * (scores + shift)), violations, 7)
    assert order.tolist() == sorted(range(7), key=place)


def test_a_violation_sums_what_is_above_zero():
    assert compiled(constraint_violation)((np.array([[-5, 1], [2, 0]]), np.float32(0.5))) == 3.5


@pytest.mark.parametrize(
    ("fraction", "expected"), [(1, 4), (0.5, 1.5), (0.625, 2), (0.25, 1), (0, 1)]
)
def test_cvar_is_the_mean_of_the_worst_returns(fraction, expected):
    returns = np.float32([[9, np.nan], [1, 0], [4, 0], [2, 0]])
    np.testing.assert_allclose(jax.jit(cvar)(returns, float(fraction)), [expected, np.nan], 1e-6)


@given(arrays(np.float32, (6, 2), elements=whole), arrays(np.float32, 2, elements=whole))
def test_a_rate_limit_is_a_plain_loop(plan, last):
    limit, expected = np.float32([0.5, 3]), [last]
    for action in plan:
        expected.append(np.clip(action, expected[-1] - limit, expected[-1] + limit))
    np.testing.assert_array_equal(jax.jit(limit_rate)(plan, last, limit), expected[1:])


def test_splines_hold_join_and_bend_through_their_knots():
    np.testing.assert_array_equal(spline_basis(6, 3, "hold")[0] @ [5, 7, 1], [5, 5, 7, 7, 1, 1])
    np.testing.assert_allclose(spline_basis(5, 3, "linear")[0] @ [5, 7, 1], [5, 6, 7, 4, 1])
    basis, steps = spline_basis(13, 5, "cubic")
    np.testing.assert_allclose(basis @ steps**3, np.arange(13) ** 3, atol=1e-9)


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from(["hold", "linear", "cubic"]))
def test_a_spline_passes_through_its_knots_and_keeps_a_constant(horizon, knots, interpolation):
    if knots > horizon:
        with pytest.raises(UsageError, match="knots must be from 1 to horizon"):
            spline_basis(horizon, knots, interpolation)
        return
    basis, steps = spline_basis(horizon, knots, interpolation)
    np.testing.assert_allclose(basis[steps], np.eye(knots), atol=1e-9)
    np.testing.assert_allclose(basis.sum(1), 1)


def test_a_covariance_grows_along_its_elites():
    noise, halves = np.float32([[3, 0], [-3, 0]]), np.float32([0.5, 0.5])
    moved = jax.jit(adapt_covariance)(Covariance.init(2), noise, np.float32([0.1, 0.3]), halves)
    lengths = np.array([1 + 0.2 * (9 - 1), 1 - 0.2])
    np.testing.assert_allclose(moved.factor, np.diag(lengths / np.sqrt(np.mean(lengths**2))), 1e-6)
    assert moved.scale == pytest.approx(0.2)
