import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build, collect, trained
from probes import Counter, Ledge, Reach, box

from jaxrl_hier import UsageError
from jaxrl_hier.agents import HIRO
from jaxrl_hier.core._trees import index

KEY = jax.random.key(0)
LEVEL = {"hidden": [32, 32], "batch_size": 64, "capacity": 20_000}
SMALL = {"low": LEVEL, "high": LEVEL, "period": 4, "warmup_steps": 300}


@pytest.mark.slow
def test_it_learns_to_reach_a_target_in_mixed_units():
    settings = {"agent": SMALL, "agent.high": {"updates_per_step": 0.2, "discount": 0.8}}
    *_, score = trained("hiro", Reach, 20_000, settings)
    assert score["success"] >= 0.9


@pytest.mark.slow
def test_it_learns_to_survive_with_no_target():
    *_, score = trained("hiro", Ledge, 20_000, {"agent": SMALL})
    assert score["return_mean"] >= 45  # doing nothing scores about 16


class CloudedReach(Reach):
    """Its position is rotated together with two entries of noise, and no goal is named."""

    observation_space = box(4)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0]

    def _observe(self, state):
        noise = jnp.sin(1e4 * state[0] + 1e4 * state[0, ::-1] ** 2)  # unpredictable
        return jnp.append(state[0], noise) @ self.rotation


@pytest.mark.slow
def test_a_learned_goal_space_finds_the_position_among_noise():
    settings = {"agent": SMALL, "agent.representation.updates_per_step": 0.2}
    agent, learner, _ = trained("hiro-repr", CloudedReach, 15_000, settings)
    obs = stored(learner.replay.transitions).step.obs
    embedded = np.column_stack(
        [agent.low.goal_space(agent.policy(learner)).positions(obs), np.ones(len(obs))]
    )
    position = (obs @ CloudedReach.rotation.T)[:, :2]
    unexplained = np.linalg.lstsq(embedded, position)[1] / len(obs) / position.var(0)
    assert unexplained.max() < 0.15


def stored(ring):
    return index(jax.device_get(ring.items), slice(ring.size))


def varied(agent, spec, **changes):
    return HIRO(spec, dataclasses.replace(agent.config, **changes))


@pytest.mark.parametrize("relative", [True, False])
@pytest.mark.parametrize(
    ("distance", "moved", "is_random"),
    # Four steps at this pace must cover 0.1 of 5. A subgoal within a quarter of 8 does not count.
    [(5, 0, True), (5, 0.12, True), (5, 0.13, False), (1.9, 0, False)],
)
def test_a_body_that_stalls_far_from_its_subgoal_gets_a_random_one(
    relative, distance, moved, is_random
):
    settings = {"subgoal_range": 8, "stall_threshold": 0.1, "relative_goals": relative}
    _, loop = build("hiro", Counter, {"agent": SMALL | settings})
    agent, before = loop.agent, jnp.array([3.0])
    subgoal = jnp.array([distance]) + (0 if relative else before)
    memory = agent.init_memory()._replace(obs=before, subgoal=subgoal)

    @jax.jit
    def subgoals(keys):
        policy = agent.policy(agent.init(KEY))
        act = jax.vmap(lambda key: agent.act(policy, memory, before + moved, key, greedy=True))
        return act(keys).extras["subgoal"]

    assert (np.ptp(subgoals(jax.random.split(KEY, 20))) > 8) == is_random


class TestOnACounter:
    """Episodes of 7 steps in segments of 4, on 2 environments, in rollouts of 5."""

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls):
        agent = SMALL | {"update_every": 10, "warmup_steps": 0, "subgoal_range": 9}
        raw = {"agent.normalize": False, "agent.normalize_rewards": False}
        env = {"env.kwargs.ends_at": 7, "env.num_envs": 2}
        _, loop = build("hiro", Counter, {"agent": agent}, raw, env)
        return loop.agent, collect(loop, 6), loop._envs.spec

    def test_no_segment_spans_a_reset(self, run):
        steps, mask, ending = stored(run[1].replay.segments.finished)
        rows = zip(
            steps.obs[..., 0], mask.sum(1), ending.next_obs[:, 0], ending.terminated, strict=True
        )
        found = [(obs.tolist(), *rest) for obs, *rest in rows]
        assert found == ([([0, 1, 2, 3], 4, 4, False)] * 2 + [([4, 5, 6, 0], 3, 7, True)] * 2) * 4

    def test_a_subgoal_keeps_its_place_through_a_segment(self, run):
        steps, mask, _ = stored(run[1].replay.segments.finished)
        place = (steps.obs + steps.subgoal)[..., 0]
        np.testing.assert_allclose((place - place[:, :1])[mask], 0, atol=1e-5)
        assert len(set(place[:, 0])) == len(place)

    def test_every_stored_transition_is_real(self, run):
        move, ending, switched, _ = stored(run[1].replay.transitions)
        np.testing.assert_array_equal(move.obs[:, 0], np.repeat(np.arange(29) % 7, 2))
        np.testing.assert_array_equal(ending.next_obs, move.obs + 1)
        np.testing.assert_array_equal(switched, move.obs[:, 0] == 3)

    def test_the_high_level_earns_the_sum_of_a_segment(self, run):
        agent, learner, _ = run
        batch, _ = jax.jit(agent.sample_high_level, static_argnums=2)(learner, KEY, 50)
        columns = (batch.obs.state[:, 0], batch.reward, batch.next_obs.state[:, 0], batch.continues)
        assert set(map(tuple, np.transpose(columns))) == {(0, 4, 4, 1), (4, 3, 7, 0)}

    @pytest.mark.parametrize("bootstrap_goal", ["carried", "new"])
    def test_the_low_level_s_reward_and_next_subgoal(self, run, bootstrap_goal):
        agent, learner, spec = run
        changes = {"reward": "distance", "goal_scale": 2, "reward_shift": 5, "failure_penalty": 3}
        agent = varied(agent, spec, bootstrap_goal=bootstrap_goal, **changes)
        batch, _ = jax.jit(agent.low.sample, static_argnums=2)(learner, KEY, 99)
        count, (goal,), (next_goal,) = batch.obs.state, batch.obs.context, batch.next_obs.context
        expected = 5 - np.abs(goal - 1) / 2 - 3 * (count == 6)
        np.testing.assert_allclose(batch.reward, expected[:, 0], atol=1e-4)
        np.testing.assert_array_equal(batch.continues, count[:, 0] != 6)
        is_new = ~np.isclose(next_goal, goal - 1, atol=1e-5)
        np.testing.assert_array_equal(is_new, (count == 3) & (bootstrap_goal == "new"))

    def test_an_ending_that_the_task_wants_is_not_penalised(self, run):
        agent, learner, spec = run
        costly = learner.ongoing_reward._replace(mean=jnp.array(-1.0))
        learner = learner._replace(ongoing_reward=costly)
        agent = varied(agent, spec, reward="task", failure_penalty=3)
        np.testing.assert_array_equal(agent.low.sample(learner, KEY, 99)[0].reward, 1)


class TestRelabelling:
    @pytest.fixture(scope="class", params=[True, False], ids=["relative", "absolute"])
    @classmethod
    def run(cls, request):
        agent = {"warmup_actions": "policy", "low.noise": 0, "relative_goals": request.param}
        agent |= {"normalize": False, "subgoal_range": [1, 100], "subgoal_center": 0}
        _, loop = build("hiro", Reach, {"agent": SMALL}, {"agent": agent})
        return loop.agent, collect(loop, 3), loop._envs.spec

    @staticmethod
    def relabelled(agent, learner):
        return jax.jit(agent.sample_high_level, static_argnums=2)(learner, KEY, 200)[1][
            "relabelled"
        ]

    @pytest.mark.thorough
    def test_goals_stand_until_the_low_level_changes(self, run):
        agent, learner, spec = run
        assert self.relabelled(agent, learner) == 0
        changed = learner._replace(low=jax.jit(agent.init)(KEY).low)
        assert self.relabelled(agent, changed) > 0.5
        assert self.relabelled(varied(agent, spec, relabel="none"), changed) == 0
        assert self.relabelled(varied(agent, spec, relabel="fun"), learner) == 1


def first_entry_doubled(obs):
    return 2 * obs["observation"][:1]


@pytest.mark.parametrize(
    ("goal_space", "unit"),
    [
        (None, [1, 100]),
        pytest.param([1], [100], marks=pytest.mark.slow),
        pytest.param(first_entry_doubled, [2], marks=pytest.mark.slow),
    ],
)
def test_the_subgoal_range_follows_the_units_of_the_goal_space_and_then_stays(goal_space, unit):
    _, loop = build("hiro", Reach, {"agent": SMALL, "agent.goal_space": goal_space})
    early, late = (loop.agent.policy(collect(loop, n)).subgoal_bounds.half_width for n in (3, 9))
    np.testing.assert_allclose(early, 3 * 0.65 * np.array(unit), rtol=0.35)  # σ is about 0.65
    np.testing.assert_array_equal(early, late)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"goal_space": [0, 9]}, "goal_space"),
        ({"goal_scale": [1, 2, 3]}, "goal_scale"),
        ({"subgoal_range": [1, 2, 3]}, "subgoal_range"),
        ({"goal_space": "learned"}, "needs a subgoal_range"),
        (
            {"goal_space": "learned", "subgoal_range": 1, "representation.masked_dims": [4]},
            "masked_dims",
        ),
        ({"low.masked_dims": [4]}, "masked_dims"),
        ({"high.noise": [1, 2, 3]}, "noise"),
        ({"goal_space": "math:sqrt"}, "goal_space function fails"),
    ],
)
def test_settings_that_do_not_fit_the_task_are_refused(settings, cause):
    with pytest.raises(UsageError, match=cause):
        build("hiro", Reach, {"agent": settings})
