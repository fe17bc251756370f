"""`Training` reaches the learner of `train`, and can be inspected and changed on the way."""

import os
import signal

import chex
import jax.numpy as jnp
import pytest
from probes import Climber, Counter, Dial, HostDial, rows_of

from jaxrl_hier import NonFiniteError, Training, UsageError, evaluate, load_run, train

pytestmark = pytest.mark.usefixtures("quick_runs")


@pytest.mark.parametrize("env", [Dial, HostDial])
def test_looking_changes_nothing_and_what_was_taken_stays_valid(tmp_path, env):
    settings = {"env.time_limit": 7, "log_every": 30, "eval.every": 0, "eval.episodes": 1}
    arguments = {"env": env, "seed": 3, "steps": 60, "settings": settings}
    train(Climber, tmp_path, **arguments)
    with Training(Climber, **arguments) as training:
        first = training.advance(27)
        state, policy = training.state, training.policy()
        training.evaluate(episodes=2)
        training.state = state
        assert training.advance()["step"] == training.step == 60
        assert first.pop("seconds") > 0 and first == rows_of(tmp_path)[0]
        chex.assert_trees_all_equal(training.state, load_run(tmp_path).state)
        assert training.evaluate(episodes=2, seed=1) == evaluate(tmp_path, episodes=2, seed=1)
    assert state.replay.size == 30
    assert policy(env.observation_space.sample()) == state.action != training.state.action


class Counting(Climber):
    def update(self, learner, steps, key):
        return learner._replace(action=learner.action + self.config.rate), {"my/other": 2.0}


def test_the_state_the_settings_the_agent_and_the_task_can_change():
    training = Training(Climber, env=Dial)
    training.advance(30)
    training.configure({"agent.rate": 0.0})
    training.state = training.state._replace(action=jnp.full(1, 0.25))
    assert "my/loss" in training.advance(10) and training.state.action == 0.25
    assert training.config.agent["rate"] == 0

    training.agent = Counting(training.spec, Climber.Config(rate=1.0))
    row = training.advance(10)
    assert row["my/other"] == 2 and "my/loss" not in row and training.state.action == 2.25
    training.agent.config = Climber.Config(rate=-1.0)
    training.agent = training.agent
    training.configure({"env.kwargs.best": 0.25})
    assert training.advance(10)["step"] == 60
    assert training.evaluate(episodes=1)["return_mean"] == 0
    training.configure({"env": Counter, "env.time_limit": 5})
    assert training.advance(5)["train/return"] == 5


def test_a_change_that_does_not_fit_is_refused_and_changes_nothing():
    training = Training(Climber, env=Dial)
    config, agent = training.config, training.agent
    for settings, cause in [
        ({"agent.capacity": 9}, r"\(9, 1\) for replay.items.0, where the present .* \(64, 1\)"),
        ({"env.num_envs": 2}, "10 steps in place of 5"),
        ({"seed": 1}, "seed cannot change"),
        ({"agent.rat": 1}, "Did you mean agent.rate"),
    ]:
        with pytest.raises(UsageError, match=cause):
            training.configure(settings)
    with pytest.raises(UsageError, match=r"new state has \(2,\) for action"):
        training.state = training.state._replace(action=jnp.zeros(2))
    with pytest.raises(UsageError, match="is not an agent"):
        training.agent = Climber
    with pytest.raises(UsageError, match="steps must be 0 or more"):
        training.advance(-1)
    assert (training.config, training.agent, training.advance(5)["step"]) == (config, agent, 5)


def test_after_a_nan_training_goes_on_from_an_earlier_state():
    training = Training(Climber, env=Dial, settings={"agent.diverge_at": 40})
    training.advance(25)
    sound = training.state
    for _ in range(2):
        with pytest.raises(NonFiniteError, match="my/loss"):
            training.advance(20)
    training.state = sound
    training.advance(5)
    assert training.state.rewards.count == 30


class Interrupted(HostDial):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return super().step(action)


def test_an_interrupt_leaves_a_state_from_which_to_go_on():
    training = Training(Climber, env=Interrupted)
    with pytest.raises(KeyboardInterrupt):
        training.advance(1000)
    assert training.step == training.state.rewards.count == 5
    assert training.advance(5)["step"] == 10
