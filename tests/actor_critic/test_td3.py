"""TD3 on linear networks, for which every answer is arithmetic."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from one_program import compiled
from scipy import special, stats

from jaxrl_hier.actor_critic import (
    TD3Model,
    TD3UpdateConfig,
    Transition,
    gaussian_noise,
    noise_decay,
    td3_actor_loss,
    td3_critic_loss,
    td3_init,
    td3_target,
    td3_update,
)
from jaxrl_hier.core import Bounds

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
B, S, A = 7, 5, 3


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def actor(weights, obs):
    return obs @ weights


def critic(weights, obs, action):
    return obs @ weights[:S] + action @ weights[S:]


MODEL = TD3Model(actor, critic, Bounds(jnp.zeros(A), jnp.full(A, 100.0)))
ACTOR, CRITICS = normal(S, A), (normal(S + A), normal(S + A))
STATE = td3_init(ACTOR, CRITICS, TD3UpdateConfig())._replace(
    target_actor=normal(S, A), target_critics=(normal(S + A), normal(S + A))
)
BATCH = Transition(
    normal(B, S), normal(B, A), normal(B), normal(B, S), np.float32([1, 0, 1, 1, 0, 1, 1])
)


def plain_target(actor_weights, critics):
    return np.array(
        [
            r + 0.9 * m * min(critic(w, s, actor(actor_weights, s)) for w in critics)
            for r, m, s in zip(BATCH.reward, BATCH.continues, BATCH.next_obs, strict=True)
        ]
    )


def quiet(**settings):
    return TD3UpdateConfig(discount=0.9, target_noise=0, **settings)


def test_the_target_takes_the_lesser_critic_and_stops_at_an_ending():
    target = compiled(td3_target)(ACTOR, CRITICS, BATCH, KEY, MODEL, quiet())
    np.testing.assert_allclose(target, plain_target(ACTOR, CRITICS), atol=1e-5)
    clipped = compiled(td3_target)(ACTOR, CRITICS, BATCH, KEY, MODEL, quiet(target_range=(-1, 0.5)))
    np.testing.assert_allclose(clipped, plain_target(ACTOR, CRITICS).clip(-1, 0.5), atol=1e-5)


def test_ddpg_has_one_critic_no_noise_and_no_delay():
    config = TD3UpdateConfig(ddpg=True, discount=0.9)
    target = compiled(td3_target)(ACTOR, CRITICS[:1], BATCH, KEY, MODEL, config)
    np.testing.assert_allclose(target, plain_target(ACTOR, CRITICS[:1]), atol=1e-5)
    assert (config.critics, config.critic_steps) == (1, 1)


@pytest.mark.parametrize("delta", [1.0, 0.3, None])
def test_the_critic_loss_is_huber_over_rows_and_critics(delta):
    target = plain_target(STATE.target_actor, STATE.target_critics)
    errors = np.array([critic(w, BATCH.obs, BATCH.action) - target for w in CRITICS])
    loss, _ = compiled(td3_critic_loss)(CRITICS, STATE, BATCH, KEY, MODEL, quiet(huber_delta=delta))
    assert loss == pytest.approx(special.huber(delta or np.inf, errors).mean(), rel=1e-5)


@pytest.mark.parametrize("weight", [0.0, 0.25])
def test_only_the_residual_share_of_the_gradient_flows_through_the_target(weight):
    config = quiet(ddpg=True, huber_delta=None, residual_weight=weight)
    state = STATE._replace(target_critics=STATE.target_critics[:1])
    features = np.hstack([BATCH.obs, BATCH.action])
    ahead = 0.9 * BATCH.continues[:, None] * np.hstack([BATCH.next_obs, BATCH.next_obs @ ACTOR])
    value = features @ CRITICS[0]
    direct = (value - plain_target(state.target_actor, state.target_critics)) @ features / B
    residual = (value - plain_target(ACTOR, CRITICS[:1])) @ (features - ahead) / B
    (got,), _ = compiled(jax.grad(td3_critic_loss, has_aux=True))(
        CRITICS[:1], state, BATCH, KEY, MODEL, config
    )
    np.testing.assert_allclose(got, (1 - weight) * direct + weight * residual, atol=1e-4)


@pytest.mark.parametrize("clip", [None, 0.1])
def test_the_actor_climbs_dqda(clip):
    dqda = CRITICS[0][S:].clip(-(clip or np.inf), clip or np.inf)
    got, _ = compiled(jax.grad(td3_actor_loss, has_aux=True))(
        ACTOR, CRITICS[0], BATCH.obs, MODEL, TD3UpdateConfig(dqda_clip=clip)
    )
    np.testing.assert_allclose(got, -2 / A * np.outer(BATCH.obs.mean(0), dqda), atol=1e-6)


def test_penalties_on_the_actor_s_output():
    action = BATCH.obs @ ACTOR
    config = TD3UpdateConfig(l1_weight=0.5, l1_from=1, action_norm_weight=0.2, saturation_weight=90)
    expected = (
        -2 / A * critic(CRITICS[0], BATCH.obs, action).mean()
        + 0.5 * np.abs(action[:, 1:]).sum() / B
        + 90 * np.mean(np.arctanh(action / 100) ** 2)
        + 0.2 * np.sqrt((action**2).sum())
    )
    loss, _ = compiled(td3_actor_loss)(ACTOR, CRITICS[0], BATCH.obs, MODEL, config)
    assert loss == pytest.approx(expected, rel=1e-5)


def test_an_update_takes_delay_critic_steps_one_actor_step_and_one_polyak_step():
    config = TD3UpdateConfig(delay=3, tau=0.1, actor_lr=0.01, critic_lr=1e-4)
    batches = jax.tree.map(lambda x: np.stack([x] * 3), BATCH)
    new, _ = jax.jit(lambda state: td3_update(state, batches, KEY, MODEL, config))(STATE)
    assert (new.critic_optimizer[0].count, new.actor_optimizer[0].count) == (3, 1)
    uphill = np.sign(np.outer(BATCH.obs.mean(0), CRITICS[0][S:]))  # Adam's first step is ± its rate
    np.testing.assert_allclose(new.actor, ACTOR + 0.01 * uphill, atol=1e-5)
    old_targets, online = (STATE.target_actor, STATE.target_critics), (new.actor, new.critics)
    expected = jax.tree.map(lambda old, x: 0.9 * old + 0.1 * x, old_targets, online)
    chex.assert_trees_all_close((new.target_actor, new.target_critics), expected, atol=1e-6)


def target_actions(half_width, actor_output):
    """Read the smoothed action through a critic that returns it."""
    bounds = Bounds(jnp.zeros(1), jnp.full(1, half_width))
    model = TD3Model(lambda _, obs: obs + actor_output, lambda _, obs, a: a[:, 0], bounds)
    obs, zero = jnp.zeros((4000, 1)), jnp.zeros(4000)
    batch = Transition(obs, obs, zero, obs, zero + 1)
    return np.array(
        compiled(td3_target)((), [(), ()], batch, KEY, model, TD3UpdateConfig(discount=1))
    )


@pytest.mark.parametrize("half_width", [0.4, 30.0])
def test_target_noise_differs_by_row_and_scales_with_the_box(half_width):
    noise = target_actions(half_width, 0.0) / half_width
    assert np.abs(noise).max() == pytest.approx(0.5)
    unclipped = noise[np.abs(noise) < 0.499]
    assert stats.kstest(unclipped, stats.truncnorm(-2.5, 2.5, scale=0.2).cdf).pvalue > 0.01
    saturated = target_actions(half_width, half_width)
    assert saturated.max() <= np.float32(half_width) and saturated.min() < 0.7 * half_width


def test_exploration_noise_has_a_deviation_for_each_dimension():
    bounds = Bounds(jnp.zeros(2), jnp.array([0.4, 30.0]))
    noisy = compiled(gaussian_noise)(KEY, jnp.zeros((4000, 2)), bounds, std=jnp.array([0.1, 0.2]))
    np.testing.assert_allclose(noisy.std(0), [0.04, 6], rtol=0.05)
    assert abs(np.corrcoef(noisy.T)[0, 1]) < 0.05


def test_noise_decays_to_its_floor():
    factors = noise_decay(np.array([0, 1e6, 2e6, 9e6]), rate=0.8, period=1e6, floor=0.5)
    np.testing.assert_allclose(factors, [1, 0.8, 0.64, 0.5], rtol=1e-6)
