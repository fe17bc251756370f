"""The agent that plans with a value."""

import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import build, collect, trained
from probes import Dial, Ledge, Reach, box
from tiny import KEY, drawn, jitted

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.agents import ValuePlan, ValuePlanConfig
from jaxrl_hier.core import EnvSpec
from jaxrl_hier.distributions import two_hot, two_hot_value

QUICK = {
    "agent": {"hidden": [32], "critic_hidden": [32], "batch_size": 64, "capacity": 10_000},
    "agent.model": {"hidden": [32, 32], "lr": 3e-3},
    "agent.planner": {"candidates": 24, "policy_candidates": 8, "elites": 4},
    "agent.warmup_steps": 200,
    "agent.updates_per_step": 1,
    "agent.n_step": 1,
    "env.action_repeat": 1,
}


def with_planner(agent, **settings):
    planner = dataclasses.replace(agent.config.planner, **settings)
    return ValuePlan(agent.spec, dataclasses.replace(agent.config, planner=planner))


def greedy_actions(agent, learner, obs):
    def act(policy, key):
        return agent.act(policy, (), obs, key, greedy=True).action

    return jitted(jax.vmap(act, (None, 0)), agent.policy(learner), jax.random.split(KEY, 20))


@pytest.mark.thorough
def test_the_search_finds_the_best_action_where_the_actor_has_learned_nothing():
    settings = {"agent.actor_lr": 1e-12, "agent.planner.iterations": 4, "agent.planner.horizon": 1}
    plain = {"curiosity": None, "imagined_fraction": 0, "critic_blocks": 0, "layer_norm": False}
    _, loop = build("value-plan", Dial, QUICK, settings, {"agent": plain})
    agent, learner = loop.agent, collect(loop, 1200 // loop.cycle_steps, update=True)
    assert greedy_actions(agent, learner, np.zeros(1)).mean() == pytest.approx(0.5, abs=0.1)
    alone = greedy_actions(with_planner(agent, iterations=0), learner, np.zeros(1))
    assert np.abs(alone).max() < 0.1


@pytest.fixture(scope="module")
def ledge():
    return trained("value-plan", Ledge, 2000, QUICK | {"agent.imagined_fraction": 0.25})


@pytest.mark.thorough
def test_it_learns_to_survive_where_every_step_pays_the_same(ledge):
    assert ledge[2]["return_mean"] > 48


@pytest.mark.thorough
def test_it_foresees_the_rewards_up_to_an_end(ledge):
    agent, learner, _ = ledge

    @jax.jit
    def foreseen(policy, start, push):
        _, score = agent.foresee(policy, (), jnp.full(1, start), None, KEY)
        return score(KEY, jnp.full((1, 3, 1), push))[0]

    assert foreseen(agent.policy(learner), 0.0, 0.0) == pytest.approx(3, abs=0.25)
    assert foreseen(agent.policy(learner), 0.95, 1.0) == pytest.approx(1, abs=0.25)


@pytest.mark.thorough
def test_imagined_transitions_follow_the_true_dynamics_and_are_not_in_the_replay(ledge):
    agent, learner, _ = ledge
    batch = drawn(agent.sample, learner, 400)
    stats = learner.stats.state["vector"]
    before, after = (stats.mean + stats.std * x.state for x in (batch.obs, batch.next_obs))
    errors = np.abs(after - (1.15 * before + 0.2 * batch.action))
    assert errors.mean() < 0.01
    assert 90 <= (errors > 1e-5).sum() <= 100  # A few imagined steps are exact by chance.
    assert batch.obs.imagined.sum() == 100 and batch.obs.imagined[errors[:, 0] > 1e-5].all()


@pytest.mark.thorough
def test_imagined_transitions_earn_the_mean_curiosity_bonus(ledge):
    """Every step pays 1, and the model predicts that alone."""
    agent, learner, _ = ledge
    settings = dataclasses.replace(agent.config, imagined_fraction=1.0)
    batch = drawn(ValuePlan(agent.spec, settings).sample, learner, 400)
    scale = learner.bonus.scale
    expected = float(0.2 * scale.mean / scale.rms)
    assert float(batch.reward.mean()) - 1 == pytest.approx(expected, rel=0.3)


class Squashing(nn.Module):
    @nn.compact
    def __call__(self, parts):
        return jnp.tanh(nn.Dense(6)(parts["vector"]))


@pytest.mark.slow
def test_only_the_model_trains_an_encoder():
    def encoder(lr, cycles):
        settings = {"agent.encoder": Squashing, "agent.model.lr": lr}
        return collect(
            build("value-plan", Reach, QUICK, settings)[1], cycles, update=True
        ).model.params.encoder

    first = encoder(1e-30, 0)
    chex.assert_trees_all_close(encoder(1e-30, 2), first, atol=1e-20)
    assert not np.allclose(*(x["params"]["Dense_0"]["kernel"] for x in (encoder(1e-2, 2), first)))


def test_a_masked_entry_is_hidden_from_the_model_too():
    observations = spaces.Dict(observation=box(3), desired_goal=box(2))
    agent = ValuePlan(
        EnvSpec(observations, box(1, 1)), ValuePlanConfig(masked_dims=(-1,), capacity=200)
    )
    obs = {"observation": jnp.array([1.0, 2, 3]), "desired_goal": jnp.array([4.0, 5])}
    np.testing.assert_array_equal(
        jitted(lambda: agent.features(agent.policy(agent.init(KEY)), obs)), [1, 2, 0, 4, 5]
    )


def test_convolutions_embed_an_image_beside_the_vector():
    observations = spaces.Dict(view=spaces.Box(0, 255, (16, 16, 3), np.uint8), speed=box(2))
    config = ValuePlanConfig(embedding=7, capacity=200, hidden=(4,), critic_blocks=0)
    agent = ValuePlan(EnvSpec(observations, box(3, 1)), config)

    def features():
        learner, _ = agent.update(agent.init(KEY), None, KEY)
        return agent.features(agent.policy(learner), observations.sample())

    assert jax.eval_shape(features).shape == (2 + 7,)


@pytest.mark.slow
def test_a_run_is_drawn_audited_loaded_and_fine_tuned(tmp_path):
    settings = QUICK | {"eval.episodes": 1}
    run = jaxrl_hier.train("value-plan", tmp_path / "first", steps=1500, settings=settings)
    assert (run / "predictions.png").exists() and (run / "values.png").exists()
    summary = jaxrl_hier.audit(run, decisions=5, probability=0.5)
    assert summary["model"]["rank_correlation"][0] > 0.5

    settings |= {"init_from.freeze": ["world_model"], "eval.episodes": 0}
    later = jaxrl_hier.Training("value-plan", init_from=run, settings=settings)
    later.advance(400)
    stored = jaxrl_hier.load_run(run).state
    chex.assert_trees_all_equal(later.state.model.params, stored.model.params)
    assert later.state.actor_critic.log_temperature != stored.actor_critic.log_temperature


def test_the_bins_hold_a_reward_that_comes_once_in_a_million_steps():
    """Its root mean square is a thousandth of it."""
    model = ValuePlanConfig().model
    weights = two_hot(1000.0, bins=model.bins, limit=model.limit)
    assert two_hot_value(jnp.log(weights), limit=model.limit) == pytest.approx(1000, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"planner.elites": 500}, "elites must be"),
        ({"model.bins": 0}, "bins must be"),
        ({"model.gated": [8], "normalize": False}, "needs normalize"),
        ({"imagined_fraction": 2}, "imagined_fraction"),
    ],
)
def test_mistakes_are_named(settings, cause):
    with pytest.raises(UsageError, match=cause):
        build("value-plan", Dial, {"agent": settings})
