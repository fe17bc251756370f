"""What is held out, and what the report says of it."""

import numpy as np
import pytest
from probes import box

from jaxrl_hier.core import Dynamics, EnvSpec, Step
from jaxrl_hier.run._fitting.validation import Validator, hold_out

SPEC = EnvSpec(box(1), box(1, 9))


def steps_of(states, actions, length):
    first = np.arange(len(actions))[:, None] % length == 0
    obs, action = (np.float32(x)[:, None, None] for x in (states, actions))
    ends, reward = np.roll(first, -1), np.zeros(first.shape, np.float32)
    return Step(obs[:-1].copy(), action, reward, obs[1:].copy(), ends & False, ends, first, {})


def report(control, gain=1.0, scored=None):
    """The state follows x' = 0.9 x + gain · u, with some noise."""
    random, states, actions = np.random.default_rng(0), [0.0], []
    for _ in range(4_000):
        actions.append(control(states[-1], random))
        states.append(0.9 * states[-1] + gain * actions[-1] + random.normal(0, 0.1))
    validator = Validator(SPEC, *hold_out(steps_of(states, actions, 10**6), 0.5), 5)
    return validator.report(SPEC.observation_space, ["x"], None, scored and scored(validator))


def test_whole_episodes_are_held_out_or_else_the_end():
    trained, held = hold_out(steps_of(np.arange(101), np.zeros(100), 5), 0.1)
    assert held.obs.ravel().tolist() == [*range(20, 25), *range(70, 75)]
    assert (len(trained.obs), trained.first.sum(), trained.truncated.sum()) == (90, 18, 18)
    trained, held = hold_out(steps_of(np.arange(101), np.zeros(100), 100), 0.1)
    assert held.obs.ravel().tolist() == [*range(90, 100)]
    assert held.first[0] and trained.truncated[-1]


def test_the_errors_are_those_of_arithmetic():
    def scored(validator):
        def step(x, action):
            return 0.9 * x + action, 0.0, 1.0

        exact = Dynamics(box(1), lambda x, action, obs: obs, step, lambda x: x, None)
        return lambda **how: validator.scorer(lambda policy: exact)((), **how)

    result = report(lambda x, random: random.normal(), scored=scored)
    errors, powers = result["columns"]["x"], 0.9 ** np.arange(1, 6)
    growth = np.sqrt((1 - powers**2) / (1 - 0.81))
    np.testing.assert_allclose([errors["model"], errors["linear"]], [0.1 * growth] * 2, rtol=0.1)
    np.testing.assert_allclose(errors["model_median"], 0.6745 * 0.1 * growth, rtol=0.1)
    np.testing.assert_allclose(errors["model_shuffled"], np.sqrt(2.01) * growth, rtol=0.1)
    np.testing.assert_allclose(errors["no_change"], np.sqrt(2.02 * (1 - powers) / 0.19), rtol=0.1)
    assert result["shows_actions"] and result["steps"] == {"training": 2_000, "held_out": 2_000}


@pytest.mark.parametrize(
    ("control", "gain"),
    [
        (lambda x, random: random.normal(), 0.0),
        (lambda x, random: -0.5 * x, 1.0),
        (lambda x, random: np.clip(-0.8 * x, -0.05, 0.1), 1.0),
        (lambda x, random: 1.0, 1.0),
    ],
)
def test_a_log_that_does_not_show_what_actions_do(control, gain):
    assert not report(control, gain)["shows_actions"]
