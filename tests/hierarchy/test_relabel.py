import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_hier.core import Bounds
from jaxrl_hier.hierarchy import (
    absolute_transition,
    candidate_goals,
    fun_goals,
    goal_scores,
    off_policy_correction,
    relative_transition,
    swapped_goals,
)

T, B, S, D, A = 6, 40, 5, 2, 3
KEY, RNG = jax.random.key(0), np.random.default_rng(0)
BOX = Bounds(jnp.zeros(D), jnp.array([10.0, 2.0]))
OBS = RNG.normal(size=(T, B, S)).astype(np.float32)
POSITIONS = OBS[..., :D]
STORED = RNG.uniform(-2, 2, (B, D)).astype(np.float32)
MASK = np.arange(T)[:, None] < RNG.integers(1, T + 1, B)
WEIGHTS = RNG.normal(size=(S + D, A)).astype(np.float32) / 3
CANDIDATES = candidate_goals(KEY, STORED, POSITIONS[-1] - POSITIONS[0], BOX)


def low_actor(obs, goal):
    return jnp.tanh(jnp.concatenate([obs, goal], -1) @ WEIGHTS)


ACTIONS = low_actor(OBS, STORED + POSITIONS[0] - POSITIONS)


@pytest.mark.parametrize("transition", [relative_transition, absolute_transition])
def test_scores_equal_a_plain_loop(transition):
    scale, expected = np.array([1, 2, 30]), np.zeros((10, B))
    candidates, actions = np.array(CANDIDATES), np.array(ACTIONS)
    for k, b, t in np.ndindex(10, B, T):
        moved = POSITIONS[0, b] - POSITIONS[t, b] if transition is relative_transition else 0
        action = np.tanh(np.append(OBS[t, b], candidates[k, b] + moved) @ WEIGHTS)
        expected[k, b] -= MASK[t, b] * np.sum(((actions[t, b] - action) / scale) ** 2)
    scores = goal_scores(
        low_actor, CANDIDATES, OBS, POSITIONS, ACTIONS, MASK,
        action_scale=scale, transition=transition,
    )  # fmt: skip
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_with_a_frozen_noiseless_low_level_the_stored_goal_scores_0_and_wins():
    scores = goal_scores(low_actor, CANDIDATES, OBS, POSITIONS, ACTIONS, MASK)
    np.testing.assert_allclose(scores[0], 0, atol=1e-9)
    np.testing.assert_array_equal(off_policy_correction(CANDIDATES, scores), STORED)


def test_after_the_low_level_changes_goals_do_too():
    def changed(obs, goal):
        return low_actor(obs, -goal)

    scores = goal_scores(changed, CANDIDATES, OBS, POSITIONS, ACTIONS, MASK)
    assert (off_policy_correction(CANDIDATES, scores) != STORED).any(-1).mean() > 0.5


def test_a_tie_goes_to_the_stored_goal():
    np.testing.assert_array_equal(off_policy_correction(CANDIDATES, jnp.zeros((10, B))), STORED)


def test_candidates_are_the_stored_goal_the_achieved_one_and_draws_all_clipped():
    stored, achieved = jnp.tile(jnp.array([99.0, 1.0]), (500, 1)), jnp.full((500, D), 0.1)
    candidates = np.array(candidate_goals(KEY, stored, achieved, BOX))
    assert candidates.shape == (10, 500, D)
    np.testing.assert_allclose(candidates[:2, 0], [[10, 1], [0.1, 0.1]])
    np.testing.assert_allclose(np.abs(candidates[2:]).max((0, 1)), [10, 2])
    quartile = np.median(np.abs(candidates[2:] - 0.1), (0, 1))
    np.testing.assert_allclose(quartile, 0.6745 * np.array([5, 1]), rtol=0.06)


def test_fun_goals_scatter_around_the_achieved_one_inside_the_box():
    goals = fun_goals(KEY, jnp.tile(jnp.array([3.0, 2.0]), (4000, 1)), BOX)
    assert (goals[:, 0].mean(), goals[:, 0].std()) == pytest.approx((3, 1), abs=0.06)
    assert goals[:, 1].max() == 2


def test_swapped_goals_point_at_another_row():
    position = jnp.array([[0.0, 0.0], [1.0, 0.5], [4.0, 1.0]])
    goals = swapped_goals(KEY, position, BOX, spread=0)
    np.testing.assert_allclose(goals, [[4, 1], [-1, -0.5], [-3, -0.5]])
    places = swapped_goals(KEY, position, BOX, spread=0, relative=False)
    np.testing.assert_allclose(places, position + goals)
