import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxrl_hier.hierarchy import (
    absolute_transition,
    distance_reward,
    merge_context,
    mix_context,
    progress_reward,
    relative_transition,
    split_context,
)

HERE, GOAL, THERE = jnp.array([1.0, 2.0]), jnp.array([5.0, 12.0]), jnp.array([3.0, 10.0])


def test_a_relative_goal_keeps_its_place_and_an_absolute_one_its_value():
    np.testing.assert_array_equal(relative_transition(HERE, GOAL, THERE), [3, 4])
    np.testing.assert_array_equal(absolute_transition(HERE, GOAL, THERE), GOAL)


@pytest.mark.parametrize(
    ("reward", "options", "expected"),
    [
        (distance_reward, {}, -5),
        (distance_reward, {"shift": 7}, 2),
        (distance_reward, {"relative": False}, -(8**0.5)),
        (distance_reward, {"scale": jnp.array([3, 2])}, -(5**0.5)),
        (progress_reward, {}, 13 - 5),
        (progress_reward, {"relative": False}, 116**0.5 - 8**0.5),
    ],
)
def test_rewards(reward, options, expected):
    assert reward(HERE, GOAL, THERE, **options) == pytest.approx(expected, rel=1e-6)


@given(arrays(np.float32, (4, 3), elements=st.floats(-50, 50, width=32)))
def test_shifting_all_positions_changes_nothing(points):
    here, goal, there, shift = points
    for function in (relative_transition, distance_reward, progress_reward):
        shifted = function(here + shift, goal, there + shift)
        np.testing.assert_allclose(shifted, function(here, goal, there), atol=1e-4)
    shifted = distance_reward(here + shift, goal + shift, there + shift, relative=False)
    assert shifted == pytest.approx(-np.linalg.norm(goal - there), abs=1e-4)


def test_the_gradient_is_finite_at_the_goal():
    assert np.isfinite(jax.grad(distance_reward, 1)(HERE, THERE - HERE, THERE)).all()


@pytest.mark.parametrize("sizes", [(), (2,), (1, 3)])
def test_split_inverts_merge(sizes):
    state, context = jnp.zeros((6, 4)), tuple(jnp.full((6, n), float(n)) for n in sizes)
    merged = merge_context(state, context)
    assert merged[0].tolist() == [0] * 4 + [n for n in sizes for _ in range(n)]
    chex.assert_trees_all_equal(split_context(merged, sizes), (state, context))


def test_mixing_takes_the_listed_entries_from_the_second():
    first, second = (jnp.zeros(3), jnp.zeros(2)), (jnp.array([1, 2, 3]), jnp.array([4, 5]))
    assert [x.tolist() for x in mix_context(first, second, [[0, 2], []])] == [[1, 0, 3], [0, 0]]
