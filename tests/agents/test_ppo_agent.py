import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from gymnasium import spaces
from harness import build, collect, trained
from probes import Counter, Reach, box
from tiny import KEY, jitted, tiny

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier._settings.building import build as build_settings
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.agents import PPO, PPOConfig
from jaxrl_hier.core import EnvSpec
from jaxrl_hier.distributions import Simplex
from jaxrl_hier.envs import JaxEnv, Outcome


class Panel(JaxEnv):
    """Pays for setting each kind of control as a cue says. The best return is 5."""

    observation_space = spaces.Dict(cue=spaces.Discrete(2, start=3), noise=box(1))
    action_space = spaces.Dict(
        dial=spaces.Box(10, 20, (1,)),
        gear=spaces.Discrete(3, start=-1),
        rest=spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(1), Simplex((2,))]),
    )

    def reset(self, key):
        cue = jax.random.bernoulli(key).astype(int)
        return cue, {"cue": 3 + cue, "noise": jax.random.normal(jax.random.fold_in(key, 1), (1,))}

    def step(self, cue, action, key):
        pair, switch, shares = action["rest"]
        hits = jnp.array([action["gear"] == 2 * cue - 1, pair[1] == 3 * cue, switch[0] == cue])
        reward = hits.sum() + shares[cue] + 1 - jnp.abs(action["dial"][0] - 12 - 5 * cue) / 3
        return cue, Outcome(self.reset(key)[1], reward, True)


class Lock(JaxEnv):
    """Pays for 14 right choices in a row. A wrong one starts over."""

    observation_space, action_space = spaces.Discrete(15), spaces.Discrete(3)
    max_episode_steps = 16

    def reset(self, key):
        return jnp.int32(0), 0

    def step(self, place, action, key):
        place = jnp.where(action == place**2 % 5 % 3, place + 1, 0)
        return place, Outcome(place, place == 14, place == 14)


@pytest.mark.thorough
def test_it_learns_every_kind_of_action():
    *_, score = trained("ppo", Panel, 60_000, {"agent.hidden": [16], "agent.lr": 3e-3})
    assert score["return_mean"] > 4.7


@pytest.mark.slow
def test_curiosity_opens_a_lock_that_chance_would_not():
    """Chance opens it once in 3^14 = 4.8 million tries."""
    small = {"hidden": [32], "rollout_steps": 32, "epochs": 4, "lr": 3e-3, "discount": 0.95}
    *_, score = trained("ppo-curiosity", Lock, 80_000, {"agent": small})
    assert score["return_mean"] == 1


def ppo(observations=box(1), actions=box(1, 1), **settings):  # noqa: B008
    config = build_settings(PPOConfig, merge({"hidden": [8]}, settings), "agent.")
    return PPO(EnvSpec(observations, actions, num_envs=1), config)


def test_a_task_that_only_times_out_has_the_value_of_going_on():
    settings = {"discount": 0.8, "normalize_rewards": False, "lr": 0.02}
    loop = tiny("ppo", Counter, settings, kwargs={"blind": True}, time_limit=2)
    values = jitted(loop.agent.values, collect(loop, 80, update=True), np.zeros(1))
    assert values["task"] == pytest.approx(1 / (1 - 0.8), abs=0.1)


def test_the_environment_gets_a_clipped_action_and_the_drawn_one_is_scored():
    agent = ppo(actions=spaces.Box(2, 6, (1,)), initial_std=3.0, policy_init_scale=1e-9)

    def act(key):
        return agent.act(agent.policy(agent.init(KEY)), (), np.ones(1), key, greedy=False)

    action, _, extras = jitted(jax.vmap(act), jax.random.split(KEY, 200))
    assert extras["drawn"].max() > 10
    np.testing.assert_allclose(action, extras["drawn"].clip(2, 6), rtol=1e-6)
    expected = scipy.stats.norm.logpdf(extras["drawn"][:, 0], 4, 6)
    np.testing.assert_allclose(extras["log_prob"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task_weight": 0}, "both 0"),
        ({"task_weight": 0, "curiosity.weight": 0}, "both 0"),
        ({"freeze_moments": True}, "needs warmup_steps"),
        ({"discount": 1, "curiosity.weight": 1}, "discount below 1"),
        ({"curiosity.feature": "vae"}, "Did you mean agent.curiosity.features"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(UsageError, match=message):
        ppo(**settings)


@pytest.mark.slow
def test_a_curious_run_resumes_exactly(tmp_path):
    settings = {"agent": {"hidden": [8], "rollout_steps": 5, "warmup_steps": 9}, "eval.episodes": 0}
    for name, steps in (("split", 240), ("split", 480), ("whole", 480)):
        jaxrl_hier.train(
            "ppo-curiosity", tmp_path / name, env=Reach, steps=steps, settings=settings
        )
    chex.assert_trees_all_equal(*(jaxrl_hier.load_policy(run).params for run in tmp_path.iterdir()))


def test_the_published_preset_sees_breakout_as_the_paper_does():
    pytest.importorskip("ale_py")
    _, loop = build("ppo-curiosity-paper", "BreakoutNoFrameskip-v4", {"env.num_envs": 1})
    learner, env = jax.eval_shape(loop.agent.init, KEY), loop._envs._envs[0]
    count = functools.partial(jax.tree.reduce, lambda n, x: n + x.size, initializer=0)
    assert count(learner.ppo.params.network) == 2_212_005
    assert count(learner.bonus.curiosity.params) == 1_684_128 + 2_647_040
    assert env.reset(seed=0)[0].shape == (4, 84, 84)
    before = env.unwrapped.ale.getEpisodeFrameNumber()
    env.step(1)
    assert env.unwrapped.ale.getEpisodeFrameNumber() - before == 4


def test_the_standard_deviation_may_depend_on_the_state_and_logits_take_a_temperature():
    obs = np.array([[1.0], [-1.0]])

    def read(agent, quantity):
        return jitted(lambda key: quantity(agent.distribution(agent.init(key), obs)), KEY)

    for depends in (False, True):
        agent = ppo(state_dependent_std=depends, policy_init_scale=1.0)
        variance = read(agent, lambda x: x.variance())
        assert (variance[0] != variance[1]) == depends

    def log_odds(temperature):
        agent = ppo(actions=spaces.Discrete(2), temperature=temperature, policy_init_scale=1.0)
        return read(agent, lambda x: x.log_prob(np.ones(2, int)) - x.log_prob(np.zeros(2, int)))

    np.testing.assert_allclose(log_odds(4.0), log_odds(1.0) / 4, rtol=1e-4)
    with pytest.raises(UsageError, match="temperature"):
        ppo(temperature=2.0)
