"""The agents' functions of raw observations, and what they say when nothing learns."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build, collect, trained
from probes import Counter, Reach

from jaxrl_hier import UsageError
from jaxrl_hier.core import index

KEY = jax.random.PRNGKey(0)
LEVEL = {"hidden": [8], "batch_size": 8, "capacity": 30}


def test_q_values_are_those_of_the_task_and_the_replay_comes_oldest_first():
    """Every step pays 1, so Q is 1 / (1 - 0.5)."""
    agent = LEVEL | {"discount": 0.5, "warmup_steps": 0, "update_every": 20, "tau": 0.2}
    agent |= {"critic_lr": 0.02, "curiosity": {"weight": 1e-6, "batch_size": 4, "epochs": 1}}
    agent, learner, _ = trained("td3", Counter, 400, {"agent": agent, "env.time_limit": 7})
    np.testing.assert_allclose(agent.q_values(learner, [3.0]), [2, 2], atol=0.15)
    assert agent.q_values(learner, np.ones((5, 4, 1)), np.zeros(1)).shape == (5, 4, 2)

    replay = agent.replay_arrays(learner)
    np.testing.assert_array_equal(replay["obs"][:, 0], np.arange(370, 400) % 7)
    known, unknown = agent.curiosity_bonus(learner, [[3.0]], [0.0], [[4.0], [-9.0]])
    assert unknown > 10 * known

    for obs, action, cause in [
        (np.ones((5, 2)), None, r"obs must have the shape \(1,\).* has \(5, 2\)"),
        ("text", None, "obs must have the shape"),
        (np.ones((5, 1)), np.ones((4, 1)), "leading axes do not agree"),
    ]:
        with pytest.raises(UsageError, match=cause):
            agent.q_values(learner, obs, action)


@pytest.mark.parametrize("preset", ["hiro", pytest.param("hiro-plan", marks=pytest.mark.slow)])
def test_hiro_shows_its_goal_space_and_follows_a_given_subgoal(preset):
    level = LEVEL | {"capacity": 200}
    settings = {"low": level, "high": level, "subgoal_range": [2, 300]}
    _, loop = build(preset, Reach, {"agent": settings})
    agent, learner = loop.agent, collect(loop, 1)
    obs = agent.replay_arrays(learner)["obs"]
    np.testing.assert_array_equal(agent.low.position(learner, obs), obs["achieved_goal"])
    np.testing.assert_array_equal(agent.low.subgoal_bounds(learner).half_width, [2, 300])
    assert agent.q_values(learner, obs).shape == (90, 2)

    one, subgoal = index(obs, 0), jnp.array([1.0, -200])
    memory = agent.init_memory()._replace(obs=one, subgoal=subgoal, segment_step=1)
    act = jax.jit(lambda: agent.act(agent.policy(learner), memory, one, KEY, greedy=True).action)
    np.testing.assert_allclose(agent.low.action(learner, obs, subgoal)[0], act(), atol=1e-6)


def test_uvf_values_the_task_s_goal_by_default():
    _, loop = build("uvf", Reach, {"agent": LEVEL | {"capacity": 200}})
    agent, learner = loop.agent, collect(loop, 1)
    replay = agent.replay_arrays(learner)
    given = agent.q_values(learner, replay["obs"], context=replay["context"])
    np.testing.assert_allclose(agent.q_values(learner, replay["obs"]), given, atol=1e-6)


@pytest.mark.slow
def test_planet_filters_imagines_and_decodes_in_the_environment_s_units():
    model = {"stochastic": 4, "belief": 16, "embedding": 8, "hidden": [16]}
    agent = {"model": model, "batch_size": 8, "chunk_length": 8, "capacity": 1000, "lr": 1e-2}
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
    level = LEVEL | {"capacity": 200}
    _, loop = build(
        preset, env, {"agent": level if preset == "uvf" else {"low": level, "high": level}}
    )
    row = loop.advance(loop.init(KEY), 1, update=False).train.metrics.means()
    assert ["barely moves" in text for text in loop.agent.diagnose(row)] == [True] * warns


def test_the_entries_of_a_dict_broadcast():
    _, loop = build("td3", Reach, {"agent": LEVEL | {"capacity": 200}})
    agent, learner = loop.agent, loop.agent.init(KEY)
    obs, goals = Reach.observation_space.sample(), np.arange(6.0).reshape(3, 2)
    expected = [agent.q_values(learner, obs | {"desired_goal": goal}) for goal in goals]
    found = agent.q_values(learner, obs | {"desired_goal": goals})
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(UsageError, match="do not agree within obs"):
        agent.q_values(learner, obs | {"desired_goal": goals, "achieved_goal": goals[:2]})
    with pytest.raises(UsageError, match="must be a dict, not ndarray"):
        agent.q_values(learner, goals)
