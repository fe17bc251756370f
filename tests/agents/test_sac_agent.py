"""SAC in every off-policy agent, n-step returns, and algorithms of users' own."""

import jax
import numpy as np
import pytest
from harness import build, collect, trained
from probes import Counter, Fork, HostCounter, Reach
from tiny import collected, drawn, drawn_after_wandering, jitted, tiny

from jaxrl_hier import UsageError
from jaxrl_hier.actor_critic import SACState, td3

SMALL = {"hidden": [32], "critic_hidden": [32], "batch_size": 64, "capacity": 10_000}
QUICK = {
    "agent": SMALL | {"warmup_steps": 100, "updates_per_step": 1, "update_every": 20},
    "env.action_repeat": 1,
}


@pytest.mark.thorough
def test_it_learns_to_reach_a_target_in_mixed_units():
    settings = {"agent.discount": 0.9, "agent.actor_lr": 2e-3, "env.num_envs": 10}
    *_, score = trained("sac", Reach, 5000, QUICK | settings)
    assert score["success"] >= 0.9


@pytest.mark.thorough
def test_n_step_values_bootstrap_at_a_time_limit_and_stop_at_an_ending():
    """Episodes have two steps that pay 1, so a window of three always meets their end."""
    agent = SMALL | {"discount": 0.8, "n_step": 3, "tau": 0.1, "critic_lr": 3e-3}
    agent |= {"temperature": 1e-6, "temperature_lr": 0, "critic_reduction": "mean"}
    loop = tiny("sac", Fork, agent, kwargs={"length": 2}, action_repeat=1)
    values = jitted(loop.agent.q_values, collect(loop, 20, update=True), np.float32([[0], [1]]))
    np.testing.assert_allclose(values.mean(1), [1 / (1 - 0.8), (1.8 + 1) / 2], atol=0.2)


@pytest.mark.parametrize(("preset", "env"), [("td3", HostCounter), ("uvf", Counter)])
def test_a_window_sums_the_rewards_of_one_episode(preset, env):
    agent = {"n_step": 3, "discount": 0.5, "normalize": False, "capacity": 50, "update_every": 15}
    agent |= {"reward": "task"} if preset == "uvf" else {}
    loop = tiny(preset, env, agent, num_envs=3, time_limit=5)
    if preset == "uvf":
        batch = drawn(loop.agent.sample, collected(loop, 4)[0], 300)
    else:
        batch = drawn_after_wandering(loop, 4, 300)
    start, end = batch.obs.state[:, 0], batch.next_obs.state[:, 0]
    assert set(start.tolist()) == {0, 1, 2, 3, 4}
    np.testing.assert_array_equal(end, np.minimum(start + 3, 5))
    np.testing.assert_allclose(batch.reward, 2 - 2 * 0.5 ** (end - start), rtol=1e-5)
    np.testing.assert_allclose(batch.continues, 0.5 ** (end - start - 1))


@pytest.mark.parametrize(
    ("preset", "levels", "metrics"),
    [
        ("uvf", [""], ["uvf"]),
        ("hiro", ["low.", "high."], ["low", "high"]),
        ("hiro-plan", ["high."], ["high", "curious"]),
    ],
)
def test_any_level_takes_sac(preset, levels, metrics):
    shapes = tiny(preset, Reach, {f"{level}algorithm": "sac" for level in levels}).shapes()
    logged = {name for name in shapes.metrics.totals if name.endswith("/temperature")}
    assert logged == {f"{name}/temperature" for name in metrics}
    nodes = jax.tree.leaves(shapes.learner, is_leaf=lambda x: isinstance(x, SACState))
    assert sum(isinstance(x, SACState) for x in nodes) == len(levels)


@pytest.mark.slow
def test_hiro_learns_with_sac_at_both_levels():
    level = {"algorithm": "sac", "actor_lr": 1e-3, "updates_per_step": 0.5, "discount": 0.9}
    high = level | {"updates_per_step": 0.2, "temperature": 0.005, "target_entropy": -2.0}
    agent = {"low": level, "high": high, "warmup_steps": 500}
    *_, score = trained("hiro", Reach, 15_000, {"agent": agent, "agent.period": 3})
    assert score["success"] >= 0.8


def idle():
    return td3()._replace(name="idle", update=lambda state, *_: (state, {"calls": 1.0}))


def test_an_algorithm_is_a_value():
    loop = tiny("td3", Reach, {"algorithm": idle})
    assert [x for x in loop.shapes().metrics.totals if x.startswith("idle")] == ["idle/calls"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algorithm": "ppo"}, "td3, sac or file.py:name"),
        ({"algorithm": "builtins:dict"}, "gives a dict"),
        ({"dqda_clip": 1}, "agent.dqda_clip"),
        ({"n_step": 0}, "n_step must be"),
        ({"num_critics": 0}, "num_critics must be"),
        ({"critic_hidden": []}, "critic_hidden needs a width"),
        ({"critic_reduction": "max"}, "critic_reduction"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(UsageError, match=cause):
        build("sac", Reach, {"agent": settings})
