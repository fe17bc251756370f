import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from probes import Counter, Reach, named, rows_of
from tiny import KEY, collected, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.agents._hiro.planning_agent import PlannerPolicy
from jaxrl_hier.agents._hiro.segment_model import HighLevelObs
from jaxrl_hier.agents._plots.hierarchies import draw_imagined_paths
from jaxrl_hier.core import Bounds, RunningStats, Transition, index
from jaxrl_hier.planning import Prediction

LEVEL = {"hidden": [32, 32], "batch_size": 64, "capacity": 20_000}
SMALL = {"agent": {"low": LEVEL, "high": LEVEL, "period": 4, "warmup_steps": 300}}


@pytest.mark.thorough
def test_it_learns_to_reach_a_target_and_foresees_where_a_subgoal_leads(tmp_path):
    settings = SMALL | {"eval": {"every": 0, "episodes": 50}}
    run = jaxrl_hier.train("hiro-plan", tmp_path, env=named("Reach"), steps=6e3, settings=settings)
    last = rows_of(run)[-1]
    assert last["eval/success"] >= 0.6  # standing still scores 0.06
    assert last["model/state_mse"] < 0.3  # predicting no change scores 1
    assert np.std(Image.open(run / "plans.png")) > 10


def test_the_model_learns_from_whole_segments_and_their_endings():
    """Episodes of 7 steps, which each pay 1, in segments of 4."""
    raw = {"normalize": False, "normalize_rewards": False, "subgoal_range": 2, "period": 4}
    loop = tiny("hiro-plan", Counter, raw | {"planner.iterations": 0}, kwargs={"ends_at": 7})

    def sample(learner):
        policy = loop.agent.policy(learner).low
        return loop.agent.sample_segments(policy, learner.replay.segments, KEY, 50)

    batch = jitted(sample, collected(loop, 3)[0])
    rows = np.column_stack(
        [batch.obs.state, batch.next_obs.state, 4 * batch.reward, batch.continues]
    )
    assert set(map(tuple, rows)) == {(0, 0, 4, 2, 4, 1), (4, 2, 7, 3.5, 3, 0)}


class Corridor:
    """A model in which a subgoal is reached. Reward lies to the right, and novelty to the left."""

    def __init__(self, learned):
        self.inputs, self.position = learned.inputs, learned.position

    def predict(self, params, obs, subgoal):
        end = obs._replace(state=obs.state + subgoal)
        return Prediction(end, jnp.ones(()), -end.state[..., 0])

    def reward(self, params, start, end):
        return end.state[..., 0] + sum(x.sum(-1) for x in start.goal)


def in_a_corridor(env, **settings):
    agent = copy.copy(tiny("hiro-plan", env, settings).agent)
    high = jitted(lambda key: agent.init(key).high, KEY)
    agent.model = Corridor(agent.model)
    unit = RunningStats(np.float32(2), np.float32(0), np.float32(1))
    return agent, high._replace(novelty=unit)


def policy_of(high):
    networks = high.actor_critics
    return PlannerPolicy(high.model.params, *high[1:3], networks.actor, networks.critics)


def test_a_plan_goes_for_the_reward_or_for_the_unknown():
    planner = {"iterations": 6, "candidates": 100}
    agent, high = in_a_corridor(Counter, planner=planner, novelty="disagreement")
    policy, search = policy_of(high), jax.jit(agent.plan)
    for curious, way in [(False, 1), (True, -1)]:
        plan, path = jax.device_get(search(policy, HighLevelObs(np.zeros(2), ()), curious, KEY))
        assert (way * plan > 0.7).all()
        np.testing.assert_allclose(path, np.cumsum(plan, 0), rtol=1e-6)


def test_with_no_iterations_the_actor_s_proposal_stands():
    agent, high = in_a_corridor(Counter, planner={"iterations": 0})

    def planned_and_proposed(high, obs):
        inputs = agent.model.inputs(high.model.frequencies, obs)
        proposal = agent.high_level.model(Bounds(0, 1)).actor(index(high.actors, 0), inputs)
        return agent.plan(high, obs, False, KEY)[0][0], proposal

    obs = HighLevelObs(np.full(2, 0.3), ())
    np.testing.assert_allclose(*jitted(planned_and_proposed, policy_of(high), obs), atol=1e-6)


def test_a_relabelled_goal_brings_the_model_s_reward_and_an_ending_keeps_its_own():
    agent, high = in_a_corridor(Reach, goal_relabel_prob=1.0)
    size = agent.preprocessor.state_size + 2
    obs = HighLevelObs(np.zeros((3, size)), (np.array([[1.0, 0], [2, 0], [3, 0]]),))
    stored = Transition(obs, np.zeros((3, 2)), np.full(3, 9.0), obs, np.array([1.0, 1, 0]))
    batch = jitted(agent.relabel_goals, high, stored, KEY)
    np.testing.assert_array_equal(batch.next_obs.goal[0][:, 0], [3, 1, 3])
    np.testing.assert_array_equal(batch.reward, [3, 1, 9])


def test_it_takes_a_learned_goal_space():
    learned = {"goal_space": "learned", "subgoal_range": 10}
    shapes = tiny("hiro-plan", Reach, learned).shapes()
    assert {"model/state_mse", "curious/critic_loss"} <= set(shapes.metrics.totals)
    assert shapes.learner.low.representation


def test_a_lone_dimension_is_drawn_against_time():
    picture = draw_imagined_paths(np.arange(9.0)[:, None], np.ones((9, 2, 1)), 2)
    assert picture.shape[-1] == 3 and picture.std() > 10


def test_disagreement_needs_an_ensemble():
    with pytest.raises(UsageError, match="one member cannot disagree"):
        tiny("hiro-plan", Reach, {"model.members": 1, "novelty": "disagreement"})
