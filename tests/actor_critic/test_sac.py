"""SAC's equations, against SciPy and arithmetic."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from one_program import compiled
from scipy import integrate, optimize, stats

from jaxrl_hier import UsageError
from jaxrl_hier.actor_critic import (
    Actor,
    Cloning,
    PolicyConstraint,
    SACModel,
    SACUpdateConfig,
    TD3Model,
    TD3UpdateConfig,
    mixed_policy,
    n_step_transition,
    policy_constraint,
    sac_actor_loss,
    sac_critic_loss,
    sac_init,
    sac_target,
    sac_temperature_loss,
    sac_update,
    squashed_policy,
    stays_near,
    td3_target,
)
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs
from jaxrl_hier.core import Bounds, Transition
from jaxrl_hier.distributions import SquashedGaussian

KEY = jax.random.key(0)
BOX = Bounds(jnp.array([10.0]), jnp.array([30.0]))
CONFIG = SACUpdateConfig(discount=0.9, temperature=0.5, huber_delta=None, delay=1)


def policy(params, obs):
    """The parameters are μ and log σ."""
    return SquashedGaussian(jnp.full((len(obs), 1), params[0]), jnp.exp(params[1]))


def linear_critic(params, obs, action):
    return params[0] + params[1] * BOX.to_unit(action)[:, 0]


MODEL = SACModel(policy, linear_critic, BOX)
ACTOR, CRITICS = jnp.array([0.3, np.log(0.6)]), (jnp.array([1.0, 2.0]), jnp.array([7.0, 2.0]))


def batch_of(count, reward=1.0, continues=1.0):
    blank, ones = np.zeros((count, 1), np.float32), np.ones(count, np.float32)
    return Transition(blank, blank + 10, reward * ones, blank, continues * ones)


def mean_action_and_entropy(loc, scale):
    def mean(f):
        return integrate.quad(lambda e: stats.norm.pdf(e) * f(loc + scale * e), -9, 9)[0]

    entropy = stats.norm(loc, scale).entropy() + mean(lambda u: -2 * np.log(np.cosh(u)))
    return mean(np.tanh), entropy


ACTION, ENTROPY = mean_action_and_entropy(0.3, 0.6)


def test_the_policy_s_standard_deviation_stays_in_its_range():
    dist = squashed_policy(jnp.array([0.5, -2.0, 9.0, -1e6, 0.0, 1e6]))
    np.testing.assert_allclose(np.log(dist.scale), [-5, -1.5, 2], atol=1e-5)
    np.testing.assert_allclose(dist.mode(), np.tanh([0.5, -2, 9]), atol=1e-5)


@pytest.mark.parametrize(("reduction", "offset"), [("min", 1), ("mean", 4)])
def test_the_target_is_the_soft_value_and_does_not_depend_on_the_box(reduction, offset):
    config = dataclasses.replace(CONFIG, critic_reduction=reduction)
    state = sac_init(ACTOR, CRITICS, config)._replace(critics=None)  # It reads only the targets.
    target = compiled(sac_target)(state, batch_of(100_000), KEY, MODEL, config)
    assert target.mean() == pytest.approx(1 + 0.9 * (offset + 2 * ACTION + 0.5 * ENTROPY), abs=0.01)


def test_auto_takes_the_mean_until_a_termination_and_then_always_the_minimum():
    config = dataclasses.replace(CONFIG, critic_reduction="auto", temperature=1e-9, critic_lr=1e-9)
    state = sac_init(ACTOR, (jnp.array([1.0, 0]), jnp.array([7.0, 0])), config)
    update, targets = jax.jit(lambda *x: sac_update(*x, KEY, MODEL, config)), []
    for continues in (1.0, 0.0, 1.0):
        batches = jax.tree.map(lambda x: x[None], batch_of(2, continues=continues))
        state, metrics = update(state, batches)
        targets.append(metrics["target_value"])
    np.testing.assert_allclose(targets, [1 + 0.9 * 4, 1, 1 + 0.9 * 1], rtol=1e-5)


def test_a_termination_leaves_the_reward_alone_and_the_critics_regress_on_it():
    state, batch = sac_init(ACTOR, CRITICS, CONFIG), batch_of(5, reward=3.0, continues=0.0)
    gradient, metrics = compiled(jax.grad(sac_critic_loss, has_aux=True))(
        CRITICS, state, batch, KEY, MODEL, CONFIG
    )
    assert metrics["critic_loss"] == pytest.approx(((1 - 3) ** 2 / 2 + (7 - 3) ** 2 / 2) / 2)
    np.testing.assert_allclose(gradient, [[-1, 0], [2, 0]], atol=1e-6)


def test_the_actor_s_loss_and_its_gradient():
    def expected(params):
        action, entropy = mean_action_and_entropy(params[0], np.exp(params[1]))
        return -0.5 * entropy - (1 + 2 * action)

    state, obs = sac_init(ACTOR, CRITICS, CONFIG), np.zeros((200_000, 1), np.float32)
    gradient, metrics = compiled(jax.grad(sac_actor_loss, has_aux=True))(
        ACTOR, state, obs, KEY, MODEL, CONFIG
    )
    params = np.array(ACTOR, float)
    assert metrics["actor_loss"] == pytest.approx(expected(params), abs=0.01)
    assert metrics["entropy"] == pytest.approx(ENTROPY, abs=0.01)
    np.testing.assert_allclose(gradient, optimize.approx_fprime(params, expected, 1e-5), atol=0.01)


@pytest.mark.parametrize("entropy", [-2.0, 0.25])
def test_the_temperature_rises_while_the_entropy_is_below_its_target(entropy):
    gradient, _ = jax.grad(sac_temperature_loss, has_aux=True)(jnp.log(3.0), entropy, -0.5)
    assert gradient == pytest.approx(3 * (entropy + 0.5))


def test_updates_find_the_best_action_at_the_target_entropy():
    """The critic is given, and is best at 0.4 of the box."""
    model = MODEL._replace(critic=lambda _, obs, a: -((BOX.to_unit(a)[:, 0] - 0.4) ** 2))
    config = dataclasses.replace(CONFIG, actor_lr=0.01, temperature_lr=0.02, target_entropy=-1.0)
    batches = jax.tree.map(lambda x: x[None], batch_of(256))

    def train(state, keys):
        return jax.lax.scan(lambda x, key: sac_update(x, batches, key, model, config), state, keys)

    start = sac_init(ACTOR, CRITICS, config)
    state, metrics = compiled(train)(start, jax.random.split(KEY, 2500))
    assert model.actor(state.actor, jnp.zeros((1, 1))).item() == pytest.approx(22, abs=0.5)
    assert metrics["entropy"][-200:].mean() == pytest.approx(-1, abs=0.05)
    # The best policy is a Gaussian of variance α / 2, whose entropy is ½ log(π e α).
    assert metrics["temperature"][-200:].mean() == pytest.approx(np.exp(-3) / np.pi, rel=0.15)


def test_the_targets_follow_by_tau_and_a_temperature_can_be_fixed():
    config = dataclasses.replace(CONFIG, tau=0.25, critic_lr=0.5, temperature_lr=0.0)
    batches = jax.tree.map(lambda x: x[None], batch_of(4, reward=3.0, continues=0.0))
    state, _ = compiled(sac_update)(sac_init(ACTOR, CRITICS, config), batches, KEY, MODEL, config)
    np.testing.assert_allclose(np.array(state.critics)[:, 0], [1.5, 6.5], rtol=1e-4)
    np.testing.assert_allclose(np.array(state.target_critics)[:, 0], [1.125, 6.875], rtol=1e-4)
    assert np.exp(state.log_temperature) == pytest.approx(0.5)


@pytest.mark.parametrize(("reduction", "value"), [("min", 1), ("mean", 4)])
def test_td3_takes_the_minimum_or_the_mean_of_several_critics(reduction, value):
    config = TD3UpdateConfig(num_critics=3, critic_reduction=reduction, discount=0.5)
    model = TD3Model(lambda _, obs: obs, lambda params, obs, _: params + 0 * obs[:, 0], BOX)
    target = compiled(td3_target)(None, [9.0, 1.0, 2.0], batch_of(2), KEY, model, config)
    np.testing.assert_allclose(target, 1 + 0.5 * value)


@pytest.mark.parametrize(
    "setting", [{"temperature": 0}, {"target_entropy": 0.7}, {"temperature_lr": -1}]
)
def test_impossible_settings_are_refused(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        SACUpdateConfig(**setting)


def test_a_window_ends_where_the_state_first_leaves_its_start():
    paths = [[[0, 0], [3, 4], [0, 1]], [[1, 1], [4, 5.1], [1, 1]]]
    assert stays_near(np.swapaxes(paths, 0, 1), 5).T.tolist() == [[1, 1, 1], [1, 0, 0]]


join = jax.jit(lambda window, mask: n_step_transition(window, mask, discount=0.8))


@given(st.integers(0, 10**6))
def test_an_n_step_transition_has_the_return_of_a_plain_loop(seed):
    rng, n, count = np.random.default_rng(seed), 4, 6
    lengths, values = rng.integers(1, n + 1, count), rng.normal(size=(n, count))
    rewards, continues = rng.normal(size=(n, count)), rng.choice([0, 0.5, 1, 1], (n, count))
    mask = np.arange(n)[:, None] < lengths
    window = Transition(-values, values, np.where(mask, rewards, np.nan), values, continues)
    joined = jax.device_get(join(jax.tree.map(np.float32, window), mask))
    for i, length in enumerate(lengths):
        total = values[length - 1, i]
        for t in reversed(range(length)):
            total = rewards[t, i] + 0.8 * continues[t, i] * total
        target = joined.reward[i] + 0.8 * joined.continues[i] * joined.next_obs[i]
        assert target == pytest.approx(total, abs=1e-5)
    np.testing.assert_allclose([joined.obs, joined.action], [-values[0], values[0]], rtol=1e-6)


def test_the_policy_constraint_is_a_gaussian_s_negative_log_density():
    actions, mean, std = jnp.array([[0.1, -0.7], [0.9, 0.2]]), jnp.array([0.3, 0.0]), [0.5, 2.0]
    expected = -stats.norm(mean, std).logpdf(actions).sum(-1)
    np.testing.assert_allclose(policy_constraint(actions, mean, np.array(std)), expected, rtol=1e-5)
    assert not jax.grad(lambda mean: policy_constraint(actions, mean, 1.0).sum())(mean).any()


def test_the_constraint_draws_the_actor_toward_the_behaviour_action():
    """With a narrow policy, the constraint is ½ (a - behaviour)² and a constant, within ±1."""
    sure, batch = jnp.array([np.arctanh(0.5), -20]), batch_of(4)

    def loss(weight):
        config = dataclasses.replace(CONFIG, constraint_weight=weight)
        state = sac_init(sure, CRITICS, config)
        return compiled(sac_actor_loss)(
            sure, state, batch.obs, KEY, MODEL, config, batch.action - 15
        )[0]

    assert loss(3) - loss(0) == pytest.approx(3 * (1 + np.log(2 * np.pi)) / 2, rel=1e-4)


def test_the_constraint_leaves_out_imagined_rows():
    obs = NetworkInputs(np.zeros((4, 1)), (), imagined=np.array([True, False, True, True]))
    own = jnp.array([[100.0], [20], [100], [100]])
    batch = batch_of(4)._replace(obs=obs, action=BOX.from_unit(jnp.zeros((4, 1))))
    actor = Actor(MODEL, ACTOR, own, BOX.from_unit(own / 10), None)
    loss, _ = PolicyConstraint().loss(actor, batch, KEY)
    assert loss == pytest.approx(-stats.norm.logpdf(2) / 4, rel=1e-5)


def test_cloning_weighs_the_squared_error_by_the_size_of_the_values():
    greedy, batch = BOX.from_unit(jnp.array([[0.5], [-1.0]])), batch_of(2)

    def term(greedy):
        actor = Actor(MODEL, ACTOR, greedy, greedy, lambda obs, action: -3 + 0 * action.T)
        return Cloning().loss(actor, batch, KEY)[0]

    assert term(greedy) == pytest.approx(3 * (0.25 + 1) / 2)
    np.testing.assert_allclose(jax.grad(term)(greedy), [[3 * 0.5 / 30], [-3 / 30]], rtol=1e-6)


def test_cloning_a_choice_is_its_cross_entropy():
    def chooses(params, obs):
        return mixed_policy(None, jnp.log(jnp.array([[0.2, 0.8, 0.5]])), [3], np.array([[1, 1, 0]]))

    model = SACModel(chooses, None, Bounds(jnp.zeros(3), jnp.ones(3)))
    greedy, batch = jnp.eye(3)[1:2], batch_of(1)._replace(action=jnp.eye(3)[:1])
    actor = Actor(model, None, greedy, greedy, lambda *_: jnp.full((2, 1), 2.0))
    assert Cloning().loss(actor, batch, KEY)[0] == pytest.approx(-2 * np.log(0.2), rel=1e-5)
