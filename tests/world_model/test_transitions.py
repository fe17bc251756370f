"""Transitions from filtered chunks and from imagined rollouts."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_hier import UsageError
from jaxrl_hier.actor_critic import n_step_transition
from jaxrl_hier.core import Transition
from jaxrl_hier.world_model import Batch, chunk_transitions, draw_windows, ensemble_spread

ROWS = np.arange(8.0).reshape(2, 4).T
BATCH = Batch(None, {}, ROWS[..., None], ROWS, ROWS != 2, ROWS != 3, ROWS == 0, reward_offset=0.5)
"""The first chunk begins an episode, which ends after two steps. The other lies within one."""


def test_only_states_that_have_seen_enough_begin_a_transition():
    window, mask = jax.device_get(chunk_transitions(BATCH, ROWS, burn_in=2))
    np.testing.assert_array_equal(window.obs[mask], [0, 1, 6])
    np.testing.assert_array_equal(window.action[mask, 0], [1, 2, 7])
    np.testing.assert_array_equal(window.reward[mask], [1.5, 2.5, 7.5])
    np.testing.assert_array_equal(window.next_obs[mask], [1, 2, 7])
    np.testing.assert_array_equal(window.continues[mask], [1, 0, 1])


@given(st.integers(1, 4), st.sampled_from([0.5, 1.0]))
def test_a_return_stops_at_the_end_of_the_episode_or_of_the_chunk(length, discount):
    window, mask = chunk_transitions(BATCH, ROWS, length=length)
    steps = jax.device_get(n_step_transition(window, mask, discount=discount))
    assert sorted(steps.obs[mask[0]]) == [0, 1, 4, 5, 6]
    for start, _, reward, end, continues in zip(*(x[mask[0]] for x in steps), strict=True):
        rows = np.arange(start + 1, min(start + length, 2 if start < 4 else 7) + 1)
        assert reward == pytest.approx(sum(discount**i * (x + 0.5) for i, x in enumerate(rows)))
        assert end == rows[-1]
        assert continues == (0 if end == 2 else discount ** (len(rows) - 1))


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="length must be 1 or more"):
        chunk_transitions(BATCH, ROWS, length=0)
    with pytest.raises(UsageError, match="states"):
        chunk_transitions(BATCH, ROWS.T)


def test_windows_start_as_often_as_their_rollout_gets_there():
    rollouts = Transition(*[ROWS] * 5)
    survival = np.array([[0.5, 0], [1, 1], [0, 0], [0, 0]])
    windows = jax.device_get(draw_windows(jax.random.key(0), rollouts, survival, 6_000, 2))
    np.testing.assert_array_equal(windows.obs[1], windows.obs[0] + 1)
    shares = np.bincount(windows.obs[0].astype(int), minlength=8) / 6_000
    np.testing.assert_allclose(shares, np.array([2, 1, 1, 0, 2, 0, 0, 0]) / 6, atol=0.02)


def test_an_ensemble_s_spread():
    assert ensemble_spread(np.array([[0.0, 5], [6, 13]])) == pytest.approx(np.sqrt((9 + 16) / 2))
