"""Recurrent PPO, and episodic bonuses in every kind of agent."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import build, trained
from probes import Counter, Reach, box
from tiny import AGENTS, KEY, after_wandering, collected, drawn, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier.agents import PPO
from jaxrl_hier.envs import JaxEnv, Outcome, ToGymnasium
from jaxrl_hier.networks import GRU

SMALL = AGENTS["ppo-recurrent"]


class Recall(JaxEnv):
    """Shows a cue, then two blanks, and pays for naming the cue at the last. Guessing gets 0.5."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, key):
        cue = jax.random.bernoulli(key).astype(int)
        return (cue, jnp.int32(0)), cue

    def step(self, state, action, key):
        cue, time = state
        return (cue, time + 1), Outcome(2, (time == 2) & (action == cue), time == 2)


def test_the_gru_follows_its_equations_and_forgets_at_an_episode_s_start():
    random, gru = np.random.default_rng(0), GRU(2)
    inputs, hidden = random.normal(size=(4, 3)), random.normal(size=2)
    first = np.array([False, False, True, False])
    params = jitted(gru.init, KEY, hidden, inputs, first)
    w, u = params["params"]["input"]["kernel"], params["params"]["recurrent"]
    expected, h = [], hidden
    for x, is_first in zip(inputs, first, strict=True):
        h = 0 * h if is_first else h
        r, z = np.split(1 / (1 + np.exp(-(x @ w + h @ u)[:4])), 2)
        h = z * h + (1 - z) * np.tanh((x @ w)[4:] + r * (h @ u)[4:])
        expected.append(h)
    np.testing.assert_allclose(
        jitted(gru.apply, params, hidden, inputs, first), expected, atol=1e-5
    )


class Knobs(Recall):
    action_space = spaces.Dict(dial=box(2, 1), switch=spaces.Discrete(3))

    def step(self, state, action, key):
        return super().step(state, action["switch"], key)


def test_learning_retraces_what_acting_computed():
    """So before any gradient step every probability ratio is 1, across episodes and sequences."""
    agent = {"epochs": 1, "policy_init_scale": 3.0, "initial_std": 3.0}
    loop = tiny("ppo-recurrent", Knobs, agent, num_envs=3)
    state = loop.advance(loop.advance(loop.init(KEY), 1, update=False), 1, update=True)
    metrics = jax.device_get(state.train.metrics).means()
    assert abs(metrics["ppo/kl"]) < 1e-8 and abs(metrics["ppo/exact_kl"]) < 1e-6


@pytest.mark.thorough
def test_it_remembers_a_cue_and_so_does_its_policy():
    agent = SMALL | {"lr": 1e-2, "batch_size": 128}
    with jaxrl_hier.Training("ppo-recurrent", env=Recall, settings={"agent": agent}) as training:
        training.advance(10_000)
        assert training.evaluate(episodes=30)["return_mean"] == 1
        policy, learner = training.policy(), training.state
    for cue in (0, 1, 0):
        policy.reset()
        assert [policy(obs) for obs in (cue, 2, 2)][-1] == cue
    agent, memory = training.agent, policy.extras["memory"]
    assert jitted(lambda *x: agent.distribution(*x).mode(), learner, 2, memory) == 0
    assert jax.eval_shape(agent.values, learner, np.array([0, 1]))["task"].shape == (2,)


@pytest.mark.slow
def test_without_a_memory_it_can_only_guess():
    assert trained("ppo", Recall, 10_000, {"agent.hidden": [8]})[2]["return_mean"] < 0.7


class Counting(PPO):
    def init_memory(self):
        return jnp.ones(())

    def act(self, policy, memory, obs, key, *, greedy):
        return super().act(policy, memory, obs, key, greedy=greedy)._replace(memory=memory + 1)


def test_a_subclass_s_own_memory_is_not_taken_for_a_gru_s():
    assert "ppo/kl" in tiny("ppo", Recall, {"id": Counting}).shapes().metrics.totals


def test_sequences_must_fill_a_rollout():
    with pytest.raises(UsageError, match="must divide rollout_steps"):
        build("ppo-recurrent", Recall, {"agent.sequence_length": 48})


class Shuttle(JaxEnv):
    """Goes through the places 0, 1, 2, 1, 0, 1, 2 and so on, and pays nothing."""

    observation_space, action_space, max_episode_steps = box(1), box(1, 1), 4

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(1)

    def step(self, time, action, key):
        return time + 1, Outcome(jnp.array([1.0, 2, 1, 0])[time % 4, None], 0.0)


def test_ppo_s_episodic_bonus_remembers_from_one_rollout_to_the_next():
    loop = tiny("ppo", Shuttle, {"curiosity.bonus": "first_visit", "rollout_steps": 3}, num_envs=1)
    learner, _ = collected(loop, 2)
    assert np.ravel(learner.factors).tolist() == [0, 1, 1]

    def logged_bonus(learner):
        return loop.agent.update(learner, loop._example_steps(learner, KEY), KEY)[1][
            "curiosity/bonus"
        ]

    assert jitted(logged_bonus, learner) == pytest.approx(2 / 3)


def curious(bonus):
    return {"curiosity": {"bonus": bonus, "weight": 3.0}, "warmup_steps": 0}


def after_an_update(agent, sample):
    """The update measures the bonus. Its networks' training is not read, and so not compiled."""
    return lambda learner, *draw: sample(agent.update(learner, None, KEY)[0], *draw)


def test_a_flat_agent_s_replay_keeps_each_step_s_factor():
    """Half of the steps are first visits, so the factors' root mean square is √0.5."""
    loop = tiny("td3", Shuttle, curious("first_visit") | {"normalize": False})
    agent, learner = loop.agent, after_wandering(loop, 1, lambda learner: learner)
    batch = drawn(after_an_update(agent, agent.sample), learner, 50)
    is_first_visit = (batch.next_obs.state > batch.obs.state)[:, 0]
    np.testing.assert_allclose(batch.reward, 3 * 2**0.5 * is_first_visit, rtol=1e-4)
    assert agent.replay_steps(learner).info.keys() <= {"success"}


@pytest.mark.slow
def test_hiro_s_segments_keep_their_factors():
    settings = {"period": 2, "update_every": 40, "subgoal_range": 1, "normalize": False}
    loop = tiny("hiro", Shuttle, curious("first_visit") | settings, num_envs=1)
    sample = after_an_update(loop.agent, loop.agent.sample_high_level)
    batch = drawn(sample, collected(loop, 1)[0], 20)
    goes_out = batch.obs.state[:, 0] == 0
    np.testing.assert_allclose(batch.reward, 2 * 3 * 2**0.5 * goes_out, rtol=1e-4)


@pytest.mark.parametrize(
    ("preset", "sample", "steps"),
    [("td3", "sample", 1), pytest.param("hiro", "sample_high_level", 4, marks=pytest.mark.slow)],
)
def test_a_replay_agent_adds_the_weighted_bonus_to_each_step(preset, sample, steps):
    """The task pays 1, and so does the constant bonus."""
    loop = tiny(preset, Counter, curious("constant"), time_limit=4, num_envs=2)
    sample = after_an_update(loop.agent, getattr(loop.agent, sample))
    batch = drawn(sample, collected(loop, 1)[0], 3)
    np.testing.assert_allclose(batch.reward, steps * (1 + 3), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("bonus", [{"bonus": "e3b", "times": "rnd"}, {"bonus": "noveld"}])
def test_a_run_with_both_memories_resumes_exactly(tmp_path, bonus, no_pictures):
    settings = {"agent": SMALL | {"curiosity": bonus}, "eval.episodes": 0, "env.num_envs": 2}
    settings["env.time_limit"] = 11
    for name, steps in (("split", 16), ("split", 48), ("whole", 48)):
        jaxrl_hier.train("ppo", tmp_path / name, env=Reach, steps=steps, settings=settings)
    chex.assert_trees_all_equal(*(jaxrl_hier.load_run(run).state for run in tmp_path.iterdir()))
    assert ToGymnasium(Reach()).action_space.contains(
        jaxrl_hier.load_policy(tmp_path / "whole")(ToGymnasium(Reach()).reset(seed=0)[0])
    )
