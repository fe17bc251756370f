import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build, collect
from PIL import Image
from probes import Counter, Reach, named, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.agents._plots.predictions import draw_imagined_paths
from jaxrl_hier.agents._hiro.segment_model import HighLevelObs
from jaxrl_hier.core import Bounds, RunningStats, Transition, index
from jaxrl_hier.planning import Prediction

KEY = jax.random.PRNGKey(0)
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


@pytest.mark.thorough
def test_the_model_learns_from_whole_segments_and_their_endings():
    """Episodes of 7 steps, which each pay 1, in segments of 4."""
    raw = {"agent.normalize": False, "agent.normalize_rewards": False, "agent.subgoal_range": 2}
    _, loop = build("hiro-plan", Counter, SMALL, raw, {"env.kwargs.ends_at": 7})
    agent, learner = loop.agent, collect(loop, 3)
    batch = agent.sample_segments(learner, KEY, 50)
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
    agent = build("hiro-plan", env, SMALL, {"agent": settings})[1].agent
    learner = jax.jit(agent.init)(KEY)
    agent.model = Corridor(agent.model)
    unit = RunningStats.init().update(jnp.array([-1.0, 1.0]))
    return agent, learner._replace(high=learner.high._replace(novelty=unit))


@pytest.mark.parametrize(("curious", "way"), [(False, 1), (True, -1)])
def test_a_plan_goes_for_the_reward_or_for_the_unknown(curious, way):
    planner = {"iterations": 6, "candidates": 100}
    agent, learner = in_a_corridor(Counter, planner=planner, novelty="disagreement")
    plan, path = agent.plan(
        agent.policy(learner).high, HighLevelObs(jnp.zeros(2), ()), curious, KEY
    )
    assert (way * plan > 0.7).all()
    np.testing.assert_allclose(path, np.cumsum(plan, 0), rtol=1e-6)


def test_with_no_iterations_the_actor_s_proposal_stands():
    agent, learner = in_a_corridor(Counter, planner={"iterations": 0})
    high, obs = agent.policy(learner).high, HighLevelObs(jnp.full(2, 0.3), ())
    inputs = agent.model.inputs(high.model.frequencies, obs)
    proposal = agent.high.model(Bounds(0, 1)).actor(index(high.actors, 0), inputs)
    np.testing.assert_allclose(agent.plan(high, obs, False, KEY)[0][0], proposal, atol=1e-6)


def test_a_relabelled_goal_brings_the_model_s_reward_and_an_ending_keeps_its_own():
    agent, learner = in_a_corridor(Reach, goal_relabel_prob=1.0)
    size = agent.preprocessor.state_size + 2
    obs = HighLevelObs(jnp.zeros((3, size)), (jnp.array([[1.0, 0], [2, 0], [3, 0]]),))
    stored = Transition(obs, jnp.zeros((3, 2)), jnp.full(3, 9.0), obs, jnp.array([1.0, 1, 0]))
    batch = agent.relabel_goals(learner.high, stored, KEY)
    np.testing.assert_array_equal(batch.next_obs.goal[0][:, 0], [3, 1, 3])
    np.testing.assert_array_equal(batch.reward, [3, 1, 9])


def test_it_takes_a_learned_goal_space():
    learned = {"agent": {"goal_space": "learned", "subgoal_range": 10}}
    shapes = build("hiro-plan", Reach, SMALL, learned)[1].shapes()
    assert {"model/state_mse", "curious/critic_loss"} <= set(shapes.metrics.totals)
    assert shapes.learner.representation


def test_a_lone_dimension_is_drawn_against_time():
    picture = draw_imagined_paths(np.arange(9.0)[:, None], np.ones((9, 2, 1)), 2)
    assert picture.shape[-1] == 3 and picture.std() > 10


def test_disagreement_needs_an_ensemble():
    with pytest.raises(UsageError, match="one member cannot disagree"):
        build("hiro-plan", Reach, {"agent.model.members": 1, "agent.novelty": "disagreement"})
