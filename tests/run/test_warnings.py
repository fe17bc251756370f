"""A run says once why it may learn nothing, and raises no false alarm."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from harness import build
from probes import Climber, Counter

from jaxrl_hier import Training, train
from jaxrl_hier.envs import Outcome
from jaxrl_hier.run._engine.metrics import MetricAccumulator

pytestmark = pytest.mark.usefixtures("no_pictures")


class Paying(Counter):
    """Pays the same at each step, but for a prize on the 100th step of an episode."""

    max_episode_steps = 200

    def __init__(self, reward=0.0, prize=0.0, ends_at=10**9):
        self.reward, self.prize, self.ends_at = reward, prize, ends_at

    def step(self, count, action, key):
        reward = self.reward + jnp.where(count[0] == 99, self.prize, 0)
        return count + 1, Outcome(count + 1, reward, count[0] + 1 >= self.ends_at)


class Worrier(Climber):
    def diagnose(self, row):
        return [f"Worry at {row['step']}.", "And another."] if row["step"] >= 4000 else []


def told(function, *args, **kwargs):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args, **kwargs)
    return [str(x.message) for x in caught if x.category is UserWarning]


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"kwargs": {"ends_at": 9}}, "all were 0"),
        ({"kwargs": {"reward": -1.0}}, "every reward was -1, and no episode terminated"),
        ({"kwargs": {"reward": 1.0, "ends_at": 20}}, None),  # as CartPole
        ({"kwargs": {"prize": 1.0}}, None),
        ({"kwargs": {"reward": -1.0, "prize": 1.0}}, None),
        ({"kwargs": {"prize": 1.0}, "num_envs": 200}, None),  # no episode has got far yet
    ],
)
@pytest.mark.thorough
def test_only_rewards_that_teach_nothing_get_a_warning(env, cause):
    training = Training(Climber, env=Paying, settings={"env": env, "agent.capacity": 1000})
    assert not told(training.advance, 4000)
    assert [cause in x for x in told(training.advance, 2000)] == [True] * bool(cause)
    assert not told(training.advance, 1000)


class Relabeller(Climber):
    relabels_rewards = True


def test_an_agent_that_relabels_rewards_needs_none_from_the_task():
    assert not told(Training(Relabeller, env=Paying).advance, 6000)
    for hindsight in (0.8, 0):
        _, loop = build("sac-her", "jaxrl_hier/Push-v0", {"agent.hindsight": hindsight})
        assert loop.agent.relabels_rewards == bool(hindsight)


def test_a_run_is_told_once_even_if_it_is_resumed(tmp_path):
    settings = {"log_every": 2000, "eval.episodes": 0}
    assert not told(train, Worrier, tmp_path, env=Paying, steps=3000, settings=settings)
    worry, another, rewards = told(train, Worrier, tmp_path, steps=6000)
    assert (worry, another) == (f"In {tmp_path}: Worry at 4000.", f"In {tmp_path}: And another.")
    assert "No reward to learn from has been seen in 5,000 steps" in rewards
    assert not told(train, Worrier, tmp_path, steps=8000)


def test_the_agent_s_warnings_are_shown_once_in_memory():
    training = Training(Worrier, env=Paying, settings={"env.kwargs.prize": 1.0})
    messages = [told(training.advance, 2000) for _ in range(3)]
    assert messages == [[], ["Worry at 4000.", "And another."], []]


def test_a_run_whose_first_rewards_were_not_stored_gets_no_warning():
    """A run of the first release may resume with a policy that never lets the pole fall."""
    metrics = MetricAccumulator.init([], 1)
    seen = metrics.rewards._replace(lowest=1.0, highest=1.0, episodes=20, steps=np.int32(10_000))
    assert metrics._replace(rewards=seen).lacks_reward(10_000)
    assert not metrics._replace(rewards=seen).lacks_reward(50_000)


def test_a_run_that_ends_within_its_warm_up_is_told_so(tmp_path):
    settings = {"eval.episodes": 0}
    (message,) = told(train, Climber, tmp_path, env=Paying, steps=20, settings=settings)
    assert "warm-up of 20 steps, so it makes no update" in message
    assert not told(train, Climber, tmp_path, steps=30)
