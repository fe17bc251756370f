import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from jaxrl_hier import UsageError
from jaxrl_hier.world_model import find_unit_vectors, keep_unit_vectors


def directions(random, size):
    x = random.normal(size=(500, size))
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@given(st.integers(0, 1_000))
def test_pairs_and_quaternions_are_found_among_other_entries_in_any_order(seed):
    random = np.random.default_rng(seed)
    swing = random.uniform(2, 4, 500)  # A pendulum that never rises shows only an arc.
    one_hot, sign = np.eye(3)[random.integers(3, size=500)], random.choice([-1, 1], 500)
    others = random.uniform(-1, 1, 500), 1e4 * random.normal(size=500), np.zeros(500), sign
    x = np.column_stack([np.cos(swing), np.sin(swing), directions(random, 4), one_hot, *others])
    groups = block_diag(np.ones((2, 2)), np.ones((4, 4)), np.zeros((7, 7))) > 0
    order = random.permutation(13)
    found = find_unit_vectors(np.float32(x[:, order]))
    np.testing.assert_array_equal(found, groups[order][:, order])


def test_a_circle_of_another_radius_or_with_one_stray_row_is_no_unit_vector():
    circle = directions(np.random.default_rng(0), 2)
    assert not find_unit_vectors(0.9 * circle).any()
    circle[7] *= 0.95
    assert not find_unit_vectors(circle).any()


def test_only_the_groups_are_scaled():
    groups = np.array([[1, 0, 1], [0, 0, 0], [1, 0, 1]], bool)
    kept = keep_unit_vectors(np.array([[0.3, 1e30, -0.4], [0, 7, 0]]), groups)
    np.testing.assert_allclose(kept, [[0.6, 1e30, -0.8], [0, 7, 0]], rtol=1e-6)
    with pytest.raises(UsageError, match="groups"):
        keep_unit_vectors(np.zeros(2), groups)
