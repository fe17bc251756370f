import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_hier import UsageError
from jaxrl_hier.core import GoalFunctions, Transition
from jaxrl_hier.hierarchy import motion_priorities, motion_rebate, relabel_goal, sample_goals

KEY = jax.random.key(0)


@pytest.mark.parametrize(("horizon", "choices"), [(None, 5), (2, 2), (9, 5)])
def test_future_goals_are_uniform_over_the_rest_of_the_episode(horizon, choices):
    offsets = sample_goals(KEY, lambda x: x, jnp.full(20_000, 4), horizon=horizon)
    np.testing.assert_allclose(np.bincount(offsets) / 20_000, [1 / choices] * choices, atol=0.01)


def test_final_goals_end_the_episode_and_random_ones_come_from_another_sample():
    def achieved(offsets):
        return {"place": jnp.array([100, 200, 300]) + offsets}

    remaining = jnp.array([0, 7, 2])
    final = sample_goals(KEY, achieved, remaining, strategy="final")
    assert final["place"].tolist() == [100, 207, 302]
    assert sample_goals(KEY, achieved, remaining, strategy="random")["place"].tolist() == [
        300,
        100,
        200,
    ]
    with pytest.raises(UsageError, match="future"):
        sample_goals(KEY, achieved, remaining, strategy="episode")


def test_transitions_before_a_motion_get_a_higher_priority():
    final = jnp.array([[3.0, 0], [-3, 0], [0, 3], [0, -3]])  # σ is 3.
    position = final + jnp.array([[0, 0], [0.3, 0.4], [1, 0], [50, 0]])
    np.testing.assert_allclose(motion_priorities(position, final, boost=8), [1, 5, 9, 9], rtol=1e-5)
    assert motion_priorities(jnp.ones((3, 2)), jnp.ones((3, 2)), boost=8).tolist() == [1] * 3


def test_motion_waives_a_part_of_a_cost_and_of_nothing_else():
    after = jnp.array([[3.0, 0], [-3, 0], [0, 3], [0, -3]])  # σ is 3.
    before = after + jnp.array([[0, 0], [0.03, 0.04], [1, 0], [1, 0]])
    reward = motion_rebate(jnp.array([-2.0, -2, -2, 5]), before, after, fraction=0.5)
    np.testing.assert_allclose(reward, [-2, -1.5, -1, 5], rtol=1e-4)


TASK = GoalFunctions(lambda a, g, info: 10.0 * (a == g) - info["cost"], lambda a, g, _: a == g)


@pytest.mark.parametrize(
    ("old_goal", "stored", "new_goal", "continues"),
    [
        pytest.param(9, 1, 5, 0, id="the new goal is reached"),
        pytest.param(9, 1, 6, 1, id="neither is"),
        pytest.param(5, 0, 6, 1, id="only the old goal was"),
        pytest.param(9, 0, 6, 0, id="a crash stays"),
    ],
)
def test_the_task_judges_the_new_goal(old_goal, stored, new_goal, continues):
    obs = {"achieved_goal": 4, "desired_goal": old_goal}
    step = Transition(obs, 0.0, 77.0, obs | {"achieved_goal": 5}, jnp.float32(stored))
    new = relabel_goal(step, new_goal, TASK, info={"cost": 1.0}, action_repeat=2)
    # The first of the two held steps is at 4, and pays only its cost.
    assert (new.reward, new.continues) == (8 if new_goal == 5 else -2, continues)
    assert new.obs == {"achieved_goal": 4, "desired_goal": new_goal}
    assert new.next_obs == {"achieved_goal": 5, "desired_goal": new_goal}
