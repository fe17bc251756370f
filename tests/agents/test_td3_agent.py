import chex
import jax
import numpy as np
import pytest
from gymnasium import spaces
from harness import collect, trained
from probes import Fork, Reach, box
from tiny import KEY, jitted, tiny

from jaxrl_hier import UsageError
from jaxrl_hier.agents import TD3, TD3Config
from jaxrl_hier.core import EnvSpec

SMALL = {"hidden": [32, 32], "batch_size": 64, "warmup_steps": 100, "capacity": 10_000}


@pytest.mark.thorough
def test_it_learns_to_reach_a_target_in_mixed_units():
    settings = {"agent": SMALL | {"discount": 0.9, "noise": 0.3}, "env.num_envs": 10}
    *_, score = trained("td3", Reach, 8000, settings)
    assert score["success"] >= 0.9


@pytest.fixture(scope="module")
def fork():
    agent = SMALL | {"discount": 0.8, "tau": 0.1, "hidden": [16], "critic_lr": 0.01}
    agent |= {"curiosity": {"weight": 1e-6, "batch_size": 16, "epochs": 1}}
    loop = tiny("td3", Fork, agent)
    return loop.agent, collect(loop, 15, update=True)


def test_a_time_limit_is_not_death_and_an_ending_is(fork):
    agent, learner = fork
    values = agent.q_values(learner, [[0.0], [1.0]])
    np.testing.assert_allclose(values, [[1 / (1 - 0.8)] * 2, [1] * 2], atol=0.1)


def test_the_bonus_is_large_for_a_step_that_never_happens(fork):
    agent, learner = fork
    known, unknown = jitted(agent.curiosity_bonus, learner, [[1.0]], [0.0], [[1.0], [-9.0]])
    assert unknown > 10 * known


@pytest.mark.parametrize("space", [spaces.Discrete(2), box(2), spaces.Box(0, 5, (1,), np.int32)])
def test_actions_that_it_cannot_take_are_refused(space):
    with pytest.raises(UsageError, match="finite Box"):
        TD3(EnvSpec(box(3), space), TD3Config())


def first_actions(agent, count):
    def act(key):
        return agent.act(agent.policy(agent.init(KEY)), (), np.ones(3), key, greedy=False).action

    return jitted(jax.vmap(act), jax.random.split(KEY, count))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_saturated_actions_are_members_of_the_box(dtype):
    space = spaces.Box(-0.1, 0.1, (20,), dtype)
    config = TD3Config(hidden=(4,), capacity=100, warmup_steps=0, noise=1e6)
    (action,) = first_actions(TD3(EnvSpec(box(3), space), config), 1)
    assert space.contains(action)
    np.testing.assert_allclose(np.abs(action), 0.1, rtol=1e-6)


def test_actions_fill_a_lopsided_box_during_warm_up_and_stay_inside_it():
    space = spaces.Box(np.float32([[0.1], [-30]]), np.float32([[0.7], [5]]))
    agent = TD3(EnvSpec(box(3), space), TD3Config(hidden=(4,), capacity=100))
    actions = first_actions(agent, 500)
    assert all(space.contains(action) for action in actions)
    chex.assert_trees_all_close(np.ptp(actions, axis=0), space.high - space.low, rtol=0.03)
