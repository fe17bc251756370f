import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import trained
from probes import Counter, Ledge, Reach, box
from tiny import KEY, collected, drawn, jitted, tiny

from jaxrl_hier import UsageError
from jaxrl_hier.agents import HIRO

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
    obs = agent.replay_arrays(learner)["obs"]
    embedded = np.column_stack([agent.low.position(learner, obs), np.ones(len(obs))])
    position = (obs @ CloudedReach.rotation.T)[:, :2]
    unexplained = np.linalg.lstsq(embedded, position)[1] / len(obs) / position.var(0)
    assert unexplained.max() < 0.15


def varied(agent, **changes):
    return HIRO(agent.spec, dataclasses.replace(agent.config, **changes))


@pytest.mark.parametrize("relative", [True, False])
def test_a_body_that_stalls_far_from_its_subgoal_gets_a_random_one(relative):
    """Four steps at its pace must cover 0.1 of 5. A subgoal within a quarter of 8 never counts."""
    distances, moves = np.float32([5, 5, 5, 1.9]), np.float32([0, 0.12, 0.13, 0])
    settings = {"period": 4, "subgoal_range": 8, "stall_threshold": 0.1, "relative_goals": relative}
    agent, before = tiny("hiro", Counter, settings).agent, np.float32([3])

    def next_subgoal(key, distance, moved):
        policy, memory = agent.policy(agent.init(KEY)), agent.init_memory()
        low = memory.low._replace(obs=before, subgoal=distance[None] + (0 if relative else before))
        decision = agent.act(policy, memory._replace(low=low), before + moved, key, greedy=True)
        return decision.extras["subgoal"][0]

    for_each = jax.vmap(jax.vmap(next_subgoal, (None, 0, 0)), (0, None, None))
    subgoals = jitted(for_each, jax.random.split(KEY, 20), distances, moves)
    np.testing.assert_array_equal(np.ptp(subgoals, axis=0) > 8, [True, True, False, False])


class TestOnACounter:
    """Episodes of 7 steps in segments of 4, on 2 environments, in rollouts of 5."""

    @pytest.fixture
    def run(self):
        agent = {"period": 4, "update_every": 10, "warmup_steps": 0, "subgoal_range": 9}
        agent |= {"normalize": False, "normalize_rewards": False}
        loop = tiny("hiro", Counter, agent, kwargs={"ends_at": 7}, num_envs=2)
        return loop.agent, collected(loop, 6)[0]

    @staticmethod
    def low_level_batch(agent, learner):
        def sample(learner, key, count):
            return agent.low_level.sample(learner.low, learner.stats, learner.replay, key, count)

        return drawn(sample, learner, 99)

    def test_no_segment_spans_a_reset_and_its_subgoal_keeps_its_place(self, run):
        segments = run[0].replay_arrays(run[1])["segments"]
        obs, mask = segments["obs"][..., 0], segments["mask"]
        columns = obs.tolist(), mask.sum(1), segments["next_obs"][:, 0], segments["terminated"]
        episode = [([0, 1, 2, 3], 4, 4, False)] * 2 + [([4, 5, 6, 0], 3, 7, True)] * 2
        assert list(zip(*columns, strict=True)) == episode * 4

        place = obs + segments["subgoal"][..., 0]
        np.testing.assert_allclose((place - place[:, :1])[mask], 0, atol=1e-5)
        assert len(set(place[:, 0])) == len(place)

    def test_every_stored_transition_is_real(self, run):
        move, ending, switched, _ = run[1].replay.transitions.contents()
        np.testing.assert_array_equal(move.obs[:, 0], np.repeat(np.arange(29) % 7, 2))
        np.testing.assert_array_equal(ending.next_obs, move.obs + 1)
        np.testing.assert_array_equal(switched, move.obs[:, 0] == 3)

    def test_the_high_level_earns_the_sum_of_a_segment(self, run):
        batch = drawn(run[0].sample_high_level, run[1], 50)
        columns = (batch.obs.state[:, 0], batch.reward, batch.next_obs.state[:, 0], batch.continues)
        assert set(map(tuple, np.transpose(columns))) == {(0, 4, 4, 1), (4, 3, 7, 0)}

    @pytest.mark.parametrize("bootstrap_goal", ["carried", "new"])
    def test_the_low_level_s_reward_and_next_subgoal(self, run, bootstrap_goal):
        agent, learner = run
        changes = {"reward": "distance", "goal_scale": 2, "reward_shift": 5, "failure_penalty": 3}
        agent = varied(agent, bootstrap_goal=bootstrap_goal, **changes)
        batch = self.low_level_batch(agent, learner)
        count, (goal,), (next_goal,) = batch.obs.state, batch.obs.context, batch.next_obs.context
        expected = 5 - np.abs(goal - 1) / 2 - 3 * (count == 6)
        np.testing.assert_allclose(batch.reward, expected[:, 0], atol=1e-4)
        np.testing.assert_array_equal(batch.continues, count[:, 0] != 6)
        is_new = ~np.isclose(next_goal, goal - 1, atol=1e-5)
        np.testing.assert_array_equal(is_new, (count == 3) & (bootstrap_goal == "new"))

    def test_an_ending_that_the_task_wants_is_not_penalised(self, run):
        agent, learner = run
        costly = learner.low.ongoing_reward._replace(mean=np.float32(-1))
        learner = learner._replace(low=learner.low._replace(ongoing_reward=costly))
        agent = varied(agent, reward="task", failure_penalty=3)
        np.testing.assert_array_equal(self.low_level_batch(agent, learner).reward, 1)


@pytest.mark.parametrize("relative", [True, False])
def test_stored_subgoals_stand_until_the_low_level_changes(relative):
    settings = {"warmup_actions": "policy", "low.noise": 0, "relative_goals": relative, "period": 4}
    settings |= {"normalize": False, "subgoal_range": [1, 100], "subgoal_center": 0}
    loop = tiny("hiro", Reach, settings | {"low.hidden": [32]})
    agent, (learner, _) = loop.agent, collected(loop, 3)
    networks = jax.device_get(learner.low.actor_critic)
    networks = networks._replace(actor=jax.tree.map(np.flip, networks.actor))
    changed = learner._replace(low=learner.low._replace(actor_critic=networks))

    def relabelled(relabel):
        sample = varied(agent, relabel=relabel).sample_high_level
        return jax.jit(lambda learner: sample(learner, KEY, 200)[1]["relabelled"])

    corrected = relabelled("correction")
    assert corrected(learner) == 0 and corrected(changed) > 0.5
    assert relabelled("none")(changed) == 0 and relabelled("fun")(learner) == 1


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
    settings = {"period": 4, "warmup_steps": 300, "goal_space": goal_space}
    loop = tiny("hiro", Reach, settings)
    learner, metrics = jax.device_get(collected(loop, 9))
    early = [metrics[f"subgoal_range/{i}"][2] for i in range(len(unit))]
    late = jitted(lambda x: loop.agent.low.subgoal_bounds(x).half_width, learner)
    np.testing.assert_allclose(early, 3 * 0.65 * np.array(unit), rtol=0.35)  # σ is about 0.65
    np.testing.assert_allclose(early, late, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"goal_space": [0, 9]}, "goal_space"),
        ({"goal_scale": [1, 2, 3]}, "goal_scale"),
        ({"subgoal_range": [1, 2, 3]}, "subgoal_range"),
        ({"goal_space": "learned", "relative_goals": False}, "needs relative_goals"),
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
        tiny("hiro", Reach, settings)
