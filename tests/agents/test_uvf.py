import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import trained
from probes import Counter, Dial, Reach
from tiny import KEY, collected, jitted, tiny

from jaxrl_hier import UsageError

SMALL = {"hidden": [32, 32], "batch_size": 64, "warmup_steps": 0, "updates_per_step": 0.5}


def goal_and_tag(key, obs):
    return jax.random.uniform(key, (1,), minval=10, maxval=20), jnp.array([1.0, 2.0])


def other_goal_and_tag(key, obs):
    return jnp.array([-5.0]), jnp.array([30.0, 40.0])


def is_even(step):
    return step.obs[0] % 2 == 0


def is_third(step):
    return step.next_obs[0] == 3


def tag_reward(position, action, task_reward, next_position, context):
    return context[1].sum(), 0.5


def counted(settings):
    """Return the agent and its learner after two episodes of 5 steps."""
    agent = {"explore_sampler": goal_and_tag, "eval_sampler": other_goal_and_tag}
    agent |= {"update_every": 10, "warmup_steps": 0}
    loop = tiny("uvf", Counter, agent | settings, num_envs=1, time_limit=5)
    return loop.agent, collected(loop, 1)[0]


def counts_and_places(agent, learner):
    replay = agent.replay_arrays(learner)
    obs, (goal, tag) = replay["obs"], replay["context"]
    np.testing.assert_array_equal(tag, [[1, 2]] * len(tag))
    places = np.round(obs + goal, 3)[:, 0].tolist()
    return obs[:, 0].tolist(), [sorted(set(places), key=places.index).index(p) for p in places]


@pytest.mark.parametrize(
    ("settings", "counts", "places"),
    [
        ({}, [0, 1, 2, 3, 4] * 2, [0] * 5 + [1] * 5),
        ({"store_when": is_even}, [0, 2, 4] * 2, [0] * 3 + [1] * 3),
        ({"redraw_when": is_third}, [0, 1, 2, 3, 4] * 2, [0, 0, 0, 1, 1, 2, 2, 2, 3, 3]),
        ({"reset_when": is_third}, [0, 1, 2] * 3 + [0], [0, 0, 0, 1, 1, 1, 2, 2, 2, 3]),
    ],
)
def test_conditions_decide_what_is_stored_redrawn_and_reset(settings, counts, places):
    assert counts_and_places(*counted(settings)) == (counts, places)


def has_crashed(step):
    return step.info["collision"] > 0


def test_a_condition_may_read_a_signal():
    settings = {"reset_when": has_crashed, "store_when": has_crashed, "reward": "task"}
    loop = tiny("uvf", "jaxrl_hier/Intersection-v0", settings, signals=["collision"])
    assert "uvf/reward" in loop.shapes().metrics.totals


def test_greedy_episodes_draw_from_their_own_sampler():
    agent, learner = counted({})
    act = functools.partial(agent.act, greedy=True)
    decision = jitted(act, agent.policy(learner), agent.init_memory(), np.zeros(1), KEY)
    assert [part.tolist() for part in decision.extras["context"]] == [[-5], [30, 40]]


def test_training_mixes_in_redrawn_entries_and_takes_the_reward_s_discount():
    settings = {"train_sampler": other_goal_and_tag, "train_entries": [[], [1]], "discount": 1}
    settings |= {"reward": tag_reward, "tau": 0.2, "critic_lr": 0.03, "updates_per_step": 30}
    agent, learner = counted(settings | {"hidden": [32], "batch_size": 16})
    update = jax.jit(agent.update)
    _, metrics = update(update(update(learner, None, KEY)[0], None, KEY)[0], None, KEY)
    assert metrics["uvf/reward"] == 1 + 40
    assert metrics["uvf/value"] == pytest.approx(41 / (1 - 0.5), rel=0.05)


def weights(key, obs):
    return (jax.nn.one_hot(jax.random.randint(key, (), 0, 2), 2),)


def weighted_reward(position, action, task_reward, next_position, context):
    return -((action[0] - jnp.array([-0.5, 0.5])) ** 2) @ context[0], 0.0


def weighted_value(output, obs, context):
    return output @ context[0]


@pytest.mark.slow
def test_it_learns_through_a_critic_hook():
    settings = {"explore_sampler": weights, "reward": weighted_reward, "noise": 0.5}
    settings |= {"critic_outputs": 2, "critic_hook": weighted_value}
    agent, learner, _ = trained("uvf", Dial, 4000, {"agent": SMALL | settings})
    for context, best in [([1.0, 0.0], -0.5), ([0.0, 1.0], 0.5)]:
        memory = agent.init_memory()._replace(context=(jnp.array(context),), redraw=False)
        decision = agent.act(agent.policy(learner), memory, np.zeros(1), KEY, greedy=True)
        assert decision.action[0] == pytest.approx(best, abs=0.15)


@pytest.mark.parametrize("relative", [True, False])
@pytest.mark.slow
def test_it_learns_to_reach_the_task_s_target(relative):
    settings = {"relative_goals": relative, "goal_scale": [0.2, 20], "discount": 0.8, "noise": 0.3}
    *_, score = trained("uvf", Reach, 10_000, {"agent": SMALL | settings})
    assert score["success"] >= 0.9


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "must be a goal of size 1"),
        ({"curiosity.weight": 1}, "curiosity"),
        ({"explore_sampler": goal_and_tag, "eval_sampler": weights}, "eval_sampler"),
        ({"explore_sampler": goal_and_tag, "train_entries": [[3], []]}, "train_entries"),
        ({"explore_sampler": goal_and_tag, "store_when": "builtins:list"}, "store_when"),
        ({"train_sampler": weights, "reward": "task"}, "recomputed"),
    ],
)
def test_contexts_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(UsageError, match=cause):
        tiny("uvf", Counter, settings).shapes()
