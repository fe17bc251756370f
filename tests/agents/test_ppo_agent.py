import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from harness import build, trained
from probes import Counter, Reach, box

import jaxrl_hier
from jaxrl_hier import UsageError
from jaxrl_hier._settings.building import build as build_settings
from jaxrl_hier._settings.nested import merge
from jaxrl_hier.agents import PPO, PPOConfig
from jaxrl_hier.core import EnvSpec, Step, zeros
from jaxrl_hier.core._trees import batched_zeros
from jaxrl_hier.distributions import Simplex
from jaxrl_hier.envs import JaxEnv, Outcome

KEY = jax.random.PRNGKey(0)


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
    config = build_settings(PPOConfig, merge(settings), "agent.")
    return PPO(EnvSpec(observations, actions, num_envs=1), config)


def test_a_task_that_only_times_out_has_the_value_of_going_on():
    agent = {
        "discount": 0.8,
        "normalize_rewards": False,
        "hidden": [8],
        "lr": 0.02,
        "rollout_steps": 8,
    }
    settings = {"agent": agent, "env.kwargs.blind": True, "env.time_limit": 2}
    agent, learner, _ = trained("ppo", Counter, 10_000, settings)
    _, value = agent.model(learner.moments, learner.ppo.params, np.zeros(1, np.float32))
    assert value[0] == pytest.approx(1 / (1 - 0.8), abs=0.1)


def test_the_environment_gets_a_clipped_action_and_the_drawn_one_is_scored():
    agent = ppo(actions=spaces.Box(2, 6, (1,)), initial_std=3.0, policy_init_scale=1e-9)

    def act(key):
        return agent.act(agent.policy(agent.init(KEY)), (), np.ones(1), key, greedy=False)

    action, _, extras = jax.jit(jax.vmap(act))(jax.random.split(KEY, 200))
    assert extras["drawn"].max() > 10
    np.testing.assert_allclose(action, extras["drawn"].clip(2, 6), rtol=1e-6)
    expected = jax.scipy.stats.norm.logpdf(extras["drawn"][:, 0], 4, 6)
    np.testing.assert_allclose(extras["log_prob"], expected, rtol=1e-4)


CHANGES = {
    "clip": 0.3,
    "value_weight": 0.3,
    "entropy_weight": 0.3,
    "normalize_advantages": False,
    "epochs": 3,
    "batch_size": 2,
    "chunk_size": 2,
    "lr": 0.3,
    "adam_epsilon": 0.3,
    "max_gradient_norm": None,
    "rollout_steps": 5,
    "discount": 0.3,
    "lam": 0.3,
    "hidden": [5],
    "activation": "relu",
    "shared": True,
    "embedding": 5,
    "width": 0.1,
    "image_layers": "patches",
    "policy_init_scale": 0.3,
    "initial_std": 0.3,
    "squash": True,
    "warmup_steps": 999,
    "freeze_moments": True,
    "normalize_rewards": False,
    "clip_rewards": True,
    "task_weight": 0.3,
    "episodic": False,
    "episodic_bonus": True,
    "mix_rewards": True,
    "surprised_by_resets": True,
    "curiosity": None,
    "memory": 3,
    "sequence_length": 2,
    "kl_weight": 0.3,
    "layer_norm": True,
    "optimizer": {"weight_decay": 0.3},
    "state_dependent_std": True,
}
VISUAL = ("embedding", "width", "image_layers")


@functools.cache
def program(name=None):
    is_visual = name in (*VISUAL, "image")
    seen = spaces.Box(0, 255, (16, 16), np.uint8) if is_visual else box(2)
    changed = {name: CHANGES[name]} if name in CHANGES else {}
    base = {
        "curiosity": {"features": "pixels", "blocks": 0},
        "warmup_steps": 1,
        "rollout_steps": 4,
    }
    base |= {"curiosity": None} if is_visual else {}
    base |= {"memory": CHANGES["memory"]} if name == "sequence_length" else {}
    agent, obs, no = ppo(seen, **base | changed), zeros(seen), np.False_

    def cycle():
        learner = agent.init(KEY)
        act = functools.partial(agent.act, agent.policy(learner), agent.init_memory(), obs, KEY)
        action, _, extras = act(greedy=False)
        steps = batched_zeros(Step(obs, action, 0.0, obs, no, no, no, {}, extras), 4, 1)
        return act(greedy=True), agent.update(agent.record(learner, steps)[0], steps, KEY)

    traced = jax.make_jaxpr(cycle)()
    return agent.schedule, str(traced), str(traced.consts)


@pytest.mark.slow
def test_every_setting_matters():
    """The settings that are named here have tests of their own."""
    own = {"actor", "critic", "encoder", "temperature", "objectives"}
    assert {*CHANGES, *own} == set(vars(PPOConfig()))
    assert program() == program.__wrapped__()
    for name in CHANGES:
        base = "image" if name in VISUAL else "memory" if name == "sequence_length" else None
        assert program(name) != program(base), name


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


@pytest.mark.parametrize(
    ("preset", "name", "steps"),
    [("td3", "td3", 1), pytest.param("hiro", "high", 4, marks=pytest.mark.slow)],
)
def test_a_replay_agent_adds_the_weighted_bonus_to_each_step(preset, name, steps):
    """The task pays 1, and so does the constant bonus."""
    agent = {"curiosity": {"bonus": "constant", "weight": 3.0}, "warmup_steps": 0}
    _, loop = build(preset, Counter, {"agent": agent, "env.time_limit": 4, "env.num_envs": 2})
    learner = loop.advance(loop.init(KEY), 1, update=False).train.learner

    def update(state, sample, bounds, key, **_):
        return state, {"reward": sample(key, 3)[0].reward}

    getattr(loop.agent, "high" if preset == "hiro" else "actor_critic").update = update
    metrics = jax.jit(loop.agent.update)(learner, None, KEY)[1]
    np.testing.assert_allclose(metrics[f"{name}/reward"], steps * (1 + 3), rtol=1e-5)


def test_the_published_preset_sees_breakout_as_the_paper_does():
    pytest.importorskip("ale_py")
    _, loop = build("ppo-curiosity-paper", "BreakoutNoFrameskip-v4", {"env.num_envs": 1})
    learner, env = loop.shapes().learner, loop._envs._envs[0]
    count = functools.partial(jax.tree.reduce, lambda n, x: n + x.size, initializer=0)
    assert count(learner.ppo.params.network) == 2_212_005
    assert count(learner.bonus.curiosity.params) == 1_684_128 + 2_647_040
    assert env.reset(seed=0)[0].shape == (4, 84, 84)
    before = env.unwrapped.ale.getEpisodeFrameNumber()
    env.step(1)
    assert env.unwrapped.ale.getEpisodeFrameNumber() - before == 4


def test_the_standard_deviation_may_depend_on_the_state_and_logits_take_a_temperature():
    obs = np.array([[1.0], [-1.0]])
    for depends in (False, True):
        agent = ppo(state_dependent_std=depends, policy_init_scale=1.0)
        variance = agent.distribution(agent.init(KEY), obs).variance()
        assert (variance[0] != variance[1]) == depends

    def log_odds(temperature):
        agent = ppo(actions=spaces.Discrete(2), temperature=temperature, policy_init_scale=1.0)
        distribution = agent.distribution(agent.init(KEY), obs)
        return distribution.log_prob(np.ones(2, int)) - distribution.log_prob(np.zeros(2, int))

    np.testing.assert_allclose(log_odds(4.0), log_odds(1.0) / 4, rtol=1e-4)
    with pytest.raises(UsageError, match="temperature"):
        ppo(temperature=2.0)
