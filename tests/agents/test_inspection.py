"""The agents' functions of raw observations, and what they say when nothing learns."""

import jax
import numpy as np
import pytest
from harness import trained
from probes import Counter, Reach
from tiny import KEY, after_wandering, collected, jitted, tiny

from jaxrl_hier import UsageError
from jaxrl_hier.core import index


def test_the_replay_comes_oldest_first():
    loop = tiny("td3", Counter, {"capacity": 30, "update_every": 20}, time_limit=7)
    replay = loop.agent.replay_arrays(after_wandering(loop, 20, lambda learner: learner))
    np.testing.assert_array_equal(replay["obs"][:, 0], np.arange(370, 400) % 7)


@pytest.mark.parametrize("preset", ["hiro", pytest.param("hiro-plan", marks=pytest.mark.slow)])
def test_hiro_shows_its_goal_space_and_follows_a_given_subgoal(preset):
    loop = tiny(preset, Reach, {"subgoal_range": [2, 300]})
    agent, (learner, _) = loop.agent, collected(loop, 1)
    obs, subgoal = agent.replay_arrays(learner)["obs"], np.float32([1, -200])
    np.testing.assert_array_equal(agent.low.position(learner, obs), obs["achieved_goal"])
    np.testing.assert_array_equal(jitted(agent.low.subgoal_bounds, learner).half_width, [2, 300])
    assert jax.eval_shape(agent.q_values, learner, obs).shape == (90, 2)

    def shown_and_taken(learner):
        one, memory = index(obs, 0), agent.init_memory()
        memory = memory._replace(low=memory.low._replace(obs=one, subgoal=subgoal, segment_step=1))
        decision = agent.act(agent.policy(learner), memory, one, KEY, greedy=True)
        return agent.low.action(learner, obs, subgoal)[0], decision.action

    np.testing.assert_allclose(*jitted(shown_and_taken, learner), atol=1e-6)


def test_uvf_values_the_task_s_goal_by_default():
    loop = tiny("uvf", Reach)
    agent, (learner, _) = loop.agent, collected(loop, 1)
    replay = agent.replay_arrays(learner)
    given = jitted(agent.q_values, learner, replay["obs"], None, replay["context"])
    np.testing.assert_allclose(jitted(agent.q_values, learner, replay["obs"]), given, atol=1e-6)


@pytest.mark.slow
def test_planet_filters_imagines_and_decodes_in_the_environment_s_units():
    model = {"stochastic": 4, "belief": 16, "embedding": 8, "hidden": [16]}
    agent = {"model": model, "batch_size": 8, "chunk_length": 8, "capacity": 1000, "lr": 3e-3}
    agent |= {"planner": {"candidates": 4, "elites": 4, "iterations": 1}, "warmup_steps": 50}
    settings = {"agent": agent, "env": {"time_limit": 7, "action_repeat": 1}}
    agent, learner, _ = trained("planet", Counter, 600, settings)
    episode = index(agent.replay_arrays(learner), slice(8))
    assert episode["first"].tolist() == [True] + [False] * 7

    states = agent.filter(learner, episode["obs"][:3], episode["action"][1:3])
    imagined = agent.decode(
        learner, agent.imagine(learner, index(states, -1), episode["action"][3:])
    )
    np.testing.assert_allclose(agent.decode(learner, states)["vector"][:, 0], [0, 1, 2], atol=0.4)
    np.testing.assert_allclose(imagined["vector"][:, 0], [3, 4, 5, 6, 7], atol=0.6)
    np.testing.assert_allclose(imagined["reward"], 1, atol=0.05)
    with pytest.raises(UsageError, match=r"leading axes are \[8\] and \[8\]"):
        agent.filter(learner, episode["obs"], episode["action"])


class Shelf(Reach):
    """Its `achieved_goal` is an object that jitters where it lies."""

    def _observe(self, state):
        obs = super()._observe(state)
        return obs | {"achieved_goal": -obs["desired_goal"] + 1e-6 * obs["achieved_goal"]}


@pytest.mark.parametrize("preset", [pytest.param("hiro", marks=pytest.mark.slow), "uvf"])
@pytest.mark.parametrize(("env", "warns"), [(Reach, False), (Shelf, True)])
def test_a_goal_space_that_barely_moves_is_diagnosed(preset, env, warns):
    loop = tiny(preset, env)
    row = index(jax.device_get(collected(loop, 1)[1]), 0)
    assert ["barely moves" in text for text in loop.agent.diagnose(row)] == [True] * warns


def test_leading_axes_and_the_entries_of_a_dict_broadcast():
    loop = tiny("uvf", Reach)
    learner, q_values = collected(loop, 1)[0], jax.jit(loop.agent.q_values)
    obs, goals = Reach.observation_space.sample(), np.arange(6.0).reshape(3, 2)
    expected = [q_values(learner, obs | {"desired_goal": goal}) for goal in goals]
    found = q_values(learner, obs | {"desired_goal": goals})
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert q_values.eval_shape(
        learner, obs | {"desired_goal": goals}, np.ones((5, 1, 2))
    ).shape == (5, 3, 2)


GOALS = np.ones((3, 2))
OBS = {"observation": GOALS, "achieved_goal": GOALS, "desired_goal": GOALS}


@pytest.mark.parametrize(
    ("env", "obs", "action", "cause"),
    [
        (Counter, np.ones((5, 2)), None, r"obs must have the shape \(1,\).* has \(5, 2\)"),
        (Counter, "text", None, "obs must have the shape"),
        (Counter, np.ones((5, 1)), np.ones((4, 1)), "leading axes do not agree"),
        (Reach, OBS | {"achieved_goal": GOALS[:2]}, None, "do not agree within obs"),
        (Reach, GOALS, None, "must be a dict, not ndarray"),
    ],
)
def test_an_argument_of_a_wrong_shape_is_named(env, obs, action, cause):
    with pytest.raises(UsageError, match=cause):
        tiny("td3", env).agent.q_values(None, obs, action)
