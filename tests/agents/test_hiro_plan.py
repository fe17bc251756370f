import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build, collect
from PIL import Image
from probes import Counter, Reach, named, rows_of

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.agents._hiro_plan import HighPolicy
from jaxrl_hier.agents._imagined_paths import draw_imagined_paths
from jaxrl_hier.agents._rarity import Rarity
from jaxrl_hier.agents._segment_model import Forecast, Leap, ModelParams, View
from jaxrl_hier.core import Bounds, RunningStats

KEY = jax.random.PRNGKey(0)
LEVEL = {"hidden": [32, 32], "batch_size": 64, "capacity": 20_000}
SMALL = {"agent": {"low": LEVEL, "high": LEVEL, "period": 4, "warmup_steps": 300}}


def test_it_learns_to_reach_a_target_and_foresees_where_a_subgoal_leads(tmp_path):
    settings = SMALL | {"eval": {"every": 0, "episodes": 50}}
    run = jaxrl_hier.train("hiro-plan", tmp_path, env=named("Reach"), steps=6e3, settings=settings)
    last = rows_of(run)[-1]
    assert last["eval/success"] >= 0.6  # standing still scores 0.06
    assert last["model/state_mse"] < 0.3  # predicting no change scores 1
    assert np.std(Image.open(run / "plans.png")) > 10


def test_the_model_learns_from_whole_segments_and_their_endings():
    """Episodes of 7 steps, which each pay 1, in segments of 4."""
    raw = {"agent.normalize": False, "agent.normalize_rewards": False, "agent.subgoal_range": 2}
    _, loop = build("hiro-plan", Counter, SMALL, raw, {"env.kwargs.ends_at": 7})
    agent, learner = loop.agent, collect(loop, 3)
    leaps = agent._sample_leaps(agent.policy(learner), learner.segments, KEY, 50)
    rows = np.column_stack([leaps.start.point, leaps.end.point, 4 * leaps.reward, leaps.continues])
    assert set(map(tuple, rows)) == {(0, 0, 4, 2, 4, 1), (4, 2, 7, 3.5, 3, 0)}


class Corridor:
    """A model in which a subgoal is reached. Reward lies to the right, and novelty to the left."""

    def __init__(self, learned):
        self.inputs, self.position = learned.inputs, learned.position

    def forecast(self, params, view, subgoal):
        end = view._replace(point=view.point + subgoal)
        return Forecast(end, 1.0, -end.point[..., 0])

    def reward(self, networks, start, end):
        return end.point[..., 0] + sum(x.sum(-1) for x in start.target)


def in_a_corridor(env, **settings):
    agent = build("hiro-plan", env, SMALL, {"agent": settings})[1].agent
    learner = jax.jit(agent.init)(KEY)
    agent._model = Corridor(agent._model)
    unit = RunningStats.init().update(jnp.array([-1.0, 1.0]))
    return agent, learner._replace(high=learner.high._replace(novelty=unit))


@pytest.mark.parametrize(("curious", "way"), [(False, 1), (True, -1)])
def test_a_plan_goes_for_the_reward_or_for_the_unknown(curious, way):
    planner = {"iterations": 6, "candidates": 100}
    agent, learner = in_a_corridor(Counter, planner=planner, novelty="disagreement")
    plan, path = agent._plan(agent.policy(learner).high, View(jnp.zeros(2), ()), curious, KEY)
    assert (way * plan > 0.7).all()
    np.testing.assert_allclose(path, np.cumsum(plan, 0), rtol=1e-6)


@pytest.mark.parametrize(
    ("expected", "reached", "stalled"),
    [(1.0, 0.2, True), (1.0, 0.3, False), (1.0, -1.0, False), (0.2, 0.0, False)],
)
def test_a_stall_is_a_real_stride_forecast_and_hardly_begun(expected, reached, stalled):
    agent = build("hiro-plan", Counter, SMALL)[1].agent
    unit = RunningStats.init((2,)).update(jnp.ones((1, 2)))
    high = HighPolicy(ModelParams((), unit), (), (), (), ())
    course = jnp.array([[5.0], [5 + expected]])
    assert agent._is_stalled(high, course, jnp.array([5 + reached])) == stalled


def test_with_no_iterations_the_guide_s_proposal_stands():
    agent, learner = in_a_corridor(Counter, planner={"iterations": 0})
    high, view = agent.policy(learner).high, View(jnp.full(2, 0.3), ())
    actor = jax.tree.map(lambda x: x[0], high.actors)
    proposal = agent._guide.model(Bounds(0, 1)).actor(actor, agent._inputs(view, False))
    np.testing.assert_allclose(agent._plan(high, view, False, KEY)[0][0], proposal, atol=1e-6)


def test_a_swapped_target_brings_the_model_s_reward_and_an_ending_keeps_its_own():
    agent, learner = in_a_corridor(Reach, target_swap=1.0)
    size = agent._task.state_size + 2
    view = View(jnp.zeros((3, size)), (jnp.array([[1.0, 0], [2, 0], [3, 0]]),))
    leaps = Leap(view, jnp.zeros((3, 2)), jnp.full(3, 9.0), view, jnp.array([1.0, 1, 0]))
    batch = agent._lessons(learner.high, leaps, False, KEY)
    np.testing.assert_array_equal(batch.next_obs.context[1][:, 0], [3, 1, 3])
    np.testing.assert_array_equal(batch.reward, [4 * 3, 4 * 1, 4 * 9])
    assert not agent._lessons(learner.high, leaps, True, KEY).obs.context[1].any()


def test_it_takes_a_learned_goal_space():
    learned = {"agent": {"goal_space": "learned", "subgoal_range": 10}}
    shapes = build("hiro-plan", Reach, SMALL, learned)[1].shapes()
    assert {"model/state_mse", "curious/critic_loss"} <= set(shapes.tally.totals)
    assert shapes.learner.representation


def test_a_lone_dimension_is_drawn_against_time():
    picture = draw_imagined_paths(np.arange(9.0)[:, None], np.ones((9, 2, 1)), 2)
    assert picture.shape[-1] == 3 and picture.std() > 10


def test_rarity_is_the_log_of_one_over_the_share_of_visits():
    """Three far places, with 0.9, 0.1 and none of the visits."""
    rarity, places = Rarity(2, 1.5), jnp.array([[0.0, 0], [9, 0], [0, 9]])
    visits = rarity.init()
    for _ in range(20):
        visits = rarity.update(visits, places[np.array([0] * 9 + [1])])
    np.testing.assert_allclose(rarity(visits, places), -np.log([0.9, 0.1, 1e-4]), atol=0.1)


def test_disagreement_needs_an_ensemble():
    with pytest.raises(UsageError, match="one member cannot disagree"):
        build("hiro-plan", Reach, {"agent.model.members": 1, "agent.novelty": "disagreement"})
