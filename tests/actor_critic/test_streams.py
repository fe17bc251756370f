import functools

import jax.numpy as jnp
import numpy as np
import pytest
from one_program import compiled

from jaxrl_hier.actor_critic import RewardStream, stream_advantages, stream_rewards
from jaxrl_hier.core import ReturnScale

TASK, BONUS = RewardStream({"task": 1}), RewardStream({"bonus": 1}, weight=0.1, episodic=False)
REWARDS = {"task": jnp.ones((2, 1)), "bonus": jnp.full((2, 1), 100.0)}
ENDS = np.array([[True], [False]])


def estimate(ending, **streams):
    return compiled(lambda: estimates(ending, streams))()  # As an argument, a dict would be sorted.


def estimates(ending, streams):
    """Take the steps 1 → 3 and 20 → 22, with an episode's end between them, where V(x) = x."""
    scales = {name: ReturnScale.init(1) for name in streams}
    rewards, _ = stream_rewards(
        streams, REWARDS, scales, first=~ENDS, discount=0.5, normalize=False
    )
    values = jnp.broadcast_to(jnp.array([1.0, 20])[:, None, None], rewards.shape)
    ends = {"terminated": ENDS & False, "truncated": ENDS & False, ending: ENDS}
    return stream_advantages(
        streams, rewards, values, values + 2, 0 * values[0], **ends, discount=0.5, lam=1.0
    )


@pytest.mark.parametrize(("ending", "task"), [("terminated", 1), ("truncated", 1 + 0.5 * 3)])
def test_the_task_s_return_stops_at_an_end_and_the_bonus_runs_on_through_the_reset(ending, task):
    advantage, target = estimate(ending, task=TASK, bonus=BONUS)
    last = np.array([1, 100]) + 0.5 * 22
    np.testing.assert_allclose(target[:, 0], [[task, 100 + 0.5 * last[1]], last])
    assert advantage[1, 0] == pytest.approx((last - 20) @ [1, 0.1])
    _, target = estimate(ending, bonus=BONUS._replace(episodic=True))
    assert target[0, 0, 0] == 99 + task
    _, target = estimate(ending, mixed=RewardStream({"task": 1, "bonus": 0.1}, episodic=False))
    assert target[0, 0, 0] == pytest.approx(11 + 0.5 * (11 + 0.5 * 22))


def test_each_stream_is_divided_by_the_standard_deviation_of_its_discounted_sums():
    """The sums are 1, 1 for the task, which restarts, and 100, 150 for the bonus."""
    streams = {"task": TASK, "bonus": BONUS}
    scales = {name: ReturnScale.init(1) for name in streams}
    divide = compiled(functools.partial(stream_rewards, streams))
    rewards, scales = divide(REWARDS, scales, first=~ENDS, discount=0.5)
    np.testing.assert_allclose(rewards[:, 0, 1], 100 / 25, rtol=1e-2)
    assert (scales["task"].sums, scales["bonus"].sums) == (1, 150)
