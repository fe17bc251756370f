"""Both of HIRO's levels as UVF agents, on a task whose observation counts its steps."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import build
from probes import Counter, Reach
from tiny import KEY, collected, drawn, jitted, tiny

from jaxrl_hier import UsageError
from jaxrl_hier.agents import HIRO, HIROConfig, OffPolicyConfig

RAW = {"normalize": False, "normalize_rewards": False, "subgoal_range": 9, "period": 3}
RAW |= {"update_every": 12, "warmup_steps": 0}


def run(settings, preset="hiro"):
    """Take 24 steps, in episodes of 12."""
    loop = tiny(preset, Counter, RAW | settings, kwargs={"ends_at": 12}, num_envs=1)
    learner, _ = collected(loop, 2)
    return loop.agent, learner, loop.agent.replay_arrays(learner)


def is_even(step):
    return step.obs[0] % 2 == 0


def leaves_one(step):
    return step.obs[0] == 1


def from_six(step):
    return step.obs[0] >= 6


def count_plus_half(key, obs):
    return (obs + 0.5,)


def hundred(key, obs):
    return (jnp.full(1, 100.0),)


def plus_context(output, obs, context):
    return 0 * output.sum() + obs[0] + context[0][0]


def context_reward(position, subgoal, task_reward, next_position, context):
    return task_reward + context[0][0], 0.5


@pytest.mark.parametrize("preset", ["hiro", pytest.param("hiro-plan", marks=pytest.mark.slow)])
def test_the_conditions_of_both_levels(preset):
    """A redraw ends the first segment early, and the reset waits for the end of the third."""
    low = {"redraw_when": leaves_one, "store_when": is_even}
    high = {"reset_when": from_six, "store_when": f"{__file__}:is_odd"}
    agent, learner, replay = run({"low": low, "high": high, "hindsight": 0}, preset)
    np.testing.assert_array_equal(replay["obs"][:, 0], [0, 2, 4, 6] * 3)
    segments = replay["segments"]
    np.testing.assert_array_equal(segments["obs"][..., 0], [[0, 1, 0], [5, 6, 7]] * 3)
    np.testing.assert_array_equal(segments["mask"].sum(1), [2, 3] * 3)
    assert "high/critic_loss" in jax.eval_shape(agent.update, learner, None, KEY)[1]


def is_odd(step):
    return ~is_even(step) & (step.extras["slot"] > 0)


def test_the_low_level_s_samplers_and_hook():
    low = {"explore_sampler": count_plus_half, "train_sampler": hundred, "train_share": 0.5}
    agent, learner, replay = run({"low": low | {"critic_hook": plus_context, "critic_outputs": 2}})
    np.testing.assert_array_equal(replay["segments"]["subgoal"][:4, 0, 0], [0.5, 3.5, 6.5, 9.5])
    low, _, stats, stored = learner
    batch, _ = jitted(lambda *state: agent.low_level.sample(*state, KEY, 400), low, stats, stored)
    assert np.mean(batch.obs.context[0] == 100) == pytest.approx(0.5, abs=0.1)
    np.testing.assert_array_equal(jitted(agent.low.q_values, learner, [2.0], [5.0]), [7, 7])


def test_the_high_level_s_samplers_reward_and_hook():
    high = {"explore_sampler": count_plus_half, "eval_sampler": hundred, "redraw_when": from_six}
    high |= {"critic_hook": plus_context, "train_sampler": hundred, "train_share": 0.5}
    agent, learner, replay = run({"high": high, "high_reward": context_reward})
    (contexts,) = replay["segments"]["context"]
    np.testing.assert_array_equal(contexts[:4, :, 0], [[0.5] * 3] * 3 + [[9.5] * 3])
    batch = drawn(agent.sample_high_level, learner, 100)
    assert set(batch.reward.tolist()) == {3.5, 12.5, 103}
    np.testing.assert_array_equal(batch.reward, 3 + batch.next_obs.context[0][:, 0])
    assert set(batch.continues.tolist()) == {0.5, 0}
    np.testing.assert_array_equal(jitted(agent.q_values, learner, [2.0]), [102, 102])


@pytest.mark.slow
def test_the_high_level_may_be_paid_for_distance_to_its_goal():
    agent, learner, _ = run({"high.explore_sampler": hundred, "high_reward": "distance"})
    batch = drawn(agent.sample_high_level, learner, 20)
    np.testing.assert_allclose(batch.reward, (batch.next_obs.state[:, 0] - 100) / 9, rtol=1e-5)


@pytest.mark.slow
def test_unclipped_noise_leaves_the_box_at_either_level():
    loud = {"noise": 10, "clip_noisy_actions": False}
    _, _, replay = run({"low": loud, "high": loud, "warmup_actions": "policy"})
    assert abs(replay["action"]).max() > 5 and abs(replay["segments"]["subgoal"]).max() > 45


def test_the_embedding_of_actions_learns_nothing_of_what_is_hidden_from_it():
    own = {"action_hidden": [8], "action_masked_dims": [-1], "batch_size": 4, "bank": 4}
    loop = tiny("hiro", Reach, {"goal_space": "learned", "representation": own, "period": 3})
    (learner, _), low = collected(loop, 4), loop.agent.low_level
    before = learner.low.representation
    after, _ = jax.jit(low.representation.update)(
        before, learner.replay.segments, learner.stats, KEY
    )
    old, new = (x.params.actions["params"]["Dense_0"]["kernel"] for x in (before, after))
    assert (old == new).all(1).tolist() == [False] * (len(old) - 1) + [True]


def test_a_frozen_representation_takes_no_gradient_step():
    learned = {"goal_space": "learned", "subgoal_range": 1, "representation.frozen": True}
    metrics = tiny("hiro", Reach, learned).shapes().metrics.totals
    assert "low/critic_loss" in metrics and "representation/loss" not in metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnLevel(OffPolicyConfig):
    extra: float = 3.0


class OwnHIRO(HIRO):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(HIROConfig):
        low: OwnLevel = OwnLevel()
        high: OffPolicyConfig = dataclasses.replace(HIROConfig.high, tau=0.3)


def test_a_subclass_may_declare_its_own_levels():
    config = build("hiro", Reach, {"agent.id": OwnHIRO, "agent.low.extra": 4})[1].agent.config
    assert (config.low.extra, config.high.tau) == (4, 0.3)


@pytest.mark.parametrize(
    ("preset", "settings", "cause"),
    [
        ("hiro", {"low.explore_sampler": hundred}, "low.eval_sampler function must return"),
        ("hiro", {"high.train_sampler": hundred}, "needs a high_reward"),
        ("hiro", {"high.redraw_when": is_even}, "needs a sampler"),
        ("hiro", {"low.store_when": is_even}, "low.store_when function fails"),
        ("hiro", {"high_reward": "math:sqrt"}, "high_reward function fails"),
        ("hiro", {"high_reward": "distance", "goal_space": [0]}, "needs a goal of size 1"),
        ("hiro-plan", {"low.store_when": is_even}, "set hindsight to 0"),
        ("hiro-repr", {"high_reward": "progress"}, "not a point of a learned"),
        ("hiro-plan", {"high.critic_hook": plus_context}, "takes no high.critic_hook"),
    ],
)
def test_what_cannot_work_is_refused(preset, settings, cause):
    with pytest.raises(UsageError, match=cause):
        build(preset, Reach, {"agent": settings})[1].shapes()
