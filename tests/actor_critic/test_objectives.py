"""Further terms of the losses in the pure updates, on linear networks."""

import dataclasses

import chex
import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl_hier import UsageError
from jaxrl_hier.actor_critic import (
    PolicyConstraint,
    PPOBatch,
    PPOUpdateConfig,
    SACModel,
    SACUpdateConfig,
    TD3Model,
    TD3UpdateConfig,
    ppo_init,
    ppo_update,
    sac_actor_loss,
    sac_init,
    sac_update,
    td3_actor_loss,
    td3_critic_loss,
    td3_init,
    td3_update,
)
from jaxrl_hier.core import Bounds, Transition

KEY = jax.random.key(0)
B, S, A = 7, 5, 3
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def critic(weights, obs, action):
    return obs @ weights[:S] + action @ weights[S:]


BOX = Bounds(jnp.zeros(A), jnp.ones(A))
TD3 = TD3Model(lambda w, obs: obs @ w, critic, BOX)
SAC = SACModel(lambda w, obs: distrax.Independent(distrax.Normal(obs @ w, 0.1), 1), critic, BOX)
ALGORITHMS = {
    "td3": (TD3UpdateConfig, td3_init, td3_update, TD3),
    "sac": (SACUpdateConfig, sac_init, sac_update, SAC),
}
ACTOR, CRITICS = normal(S, A), (normal(S + A), normal(S + A))
BATCH = Transition(normal(B, S), normal(B, A), normal(B), normal(B, S), np.ones(B, "float32"))
SGD = optax.sgd(0.01)


@dataclasses.dataclass(frozen=True)
class Smooth:
    gain: float = 1.0

    def loss(self, actor, batch, key):
        change = actor(batch.obs) - actor(batch.next_obs)
        return self.gain * (change**2).sum(-1).mean(), {"largest": change.max()}


class Low:
    def loss(self, critics, batch, key):
        return critics(batch.next_obs, batch.action).mean(), {}


class Of:
    """A term from a function of its arguments."""

    def __init__(self, function):
        self.loss = function


def updated(algorithm, **settings):
    config_class, init, update, model = ALGORITHMS[algorithm]
    config = config_class(delay=1, actor_optimizer=SGD, critic_optimizer=SGD, **settings)
    batches = jax.tree.map(lambda x: x[None], BATCH)
    return jax.jit(lambda: update(init(ACTOR, CRITICS, config), batches, KEY, model, config))()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_term_adds_its_scaled_gradient_to_its_own_network_and_is_logged(algorithm):
    plain, plain_metrics = updated(algorithm)
    smooth = {"smooth": {"id": Smooth, "scale": 0.5, "gain": 3.0}}
    state, metrics = updated(algorithm, actor_objectives=smooth)
    moves = BATCH.obs - BATCH.next_obs
    value, gradient = 3 * ((moves @ ACTOR) ** 2).sum() / B, 6 * moves.T @ moves @ ACTOR / B
    np.testing.assert_allclose(plain.actor - state.actor, 0.01 * 0.5 * gradient, atol=1e-5)
    chex.assert_trees_all_equal(state.critics, plain.critics)
    assert metrics["actor_objectives/smooth"] == pytest.approx(value, rel=1e-5)
    assert metrics["actor_objectives/smooth/largest"] == pytest.approx((moves @ ACTOR).max())
    assert metrics["actor_loss"] - plain_metrics["actor_loss"] == pytest.approx(value / 2, rel=1e-4)

    state, metrics = updated(algorithm, critic_objectives={"low": {"id": Low(), "scale": 4}})
    inputs = np.concatenate([BATCH.next_obs, BATCH.action], -1).mean(0)
    moved = np.subtract(plain.critics, state.critics)
    np.testing.assert_allclose(moved, [0.01 * 4 * inputs / 2] * 2, atol=1e-5)
    assert metrics["critic_objectives/low"] == pytest.approx((CRITICS @ inputs).mean(), abs=1e-5)


def test_terms_have_keys_of_their_own_and_leave_the_other_draws_alone():
    drawing = Of(lambda networks, batch, key: (jax.random.uniform(key), {}))
    terms = {"a": {"id": drawing}, "b": {"id": drawing}, "off": {"id": Of(abs), "scale": 0}}
    state, metrics = updated("sac", actor_objectives=terms, critic_objectives=terms)
    chex.assert_trees_all_equal(state, updated("sac")[0])
    assert len({float(x) for name, x in metrics.items() if "objectives/" in name}) == 4


def test_what_a_term_is_given():
    seen = {}

    def keep(networks, batch, key):
        seen[type(networks).__name__] = networks
        return 0.0, {}

    terms = {"keep": {"id": Of(keep)}}
    config = TD3UpdateConfig(discount=0, actor_objectives=terms, critic_objectives=terms)
    td3_critic_loss(CRITICS, td3_init(ACTOR, CRITICS, config), BATCH, KEY, TD3, config)
    td3_actor_loss(ACTOR, CRITICS[0], BATCH.obs, TD3, config, batch=BATCH, key=KEY)
    actor, critics = seen["Actor"], seen["Critics"]
    values = [critic(x, BATCH.obs, BATCH.action) for x in CRITICS]
    np.testing.assert_allclose(critics.values, values)
    np.testing.assert_allclose(critics.target, BATCH.reward)
    np.testing.assert_allclose(actor.critics(BATCH.obs, BATCH.action), values[:1])
    for actions in (actor.greedy, actor.action, critics.actor(BATCH.obs)):
        np.testing.assert_allclose(actions, BATCH.obs @ ACTOR)
    assert actor.bounds is critics.bounds is BOX


def test_the_penalties_are_terms_that_are_logged_and_can_be_named():
    cloning = {"cloning": {"id": PolicyConstraint}}
    _, metrics = updated("td3", l1_weight=0.3, action_norm_weight=2, actor_objectives=cloning)
    action = BATCH.obs @ ACTOR
    expected = {
        "action_norm": np.linalg.norm(action),
        "l1": abs(action[:, 2]).mean(),
        "cloning": ((action - BATCH.action) ** 2).sum() / 2 / B + A * np.log(2 * np.pi) / 2,
    }
    logged = {name.partition("/")[2]: float(x) for name, x in metrics.items() if "/" in name}
    assert logged == pytest.approx(expected, rel=1e-5)


def test_a_term_joins_ppo_s_loss():
    def model(w, obs):
        return distrax.Independent(distrax.Normal(obs @ w, 1.0), 1), jnp.zeros(len(obs))

    mean = Of(lambda model, batch, key: (model(batch.obs)[0].mean().sum(-1).mean(), {}))
    terms = {"mean": {"id": mean, "scale": 2}}
    config = PPOUpdateConfig(epochs=1, optimizer=SGD, max_gradient_norm=None, objectives=terms)
    rollout = PPOBatch(BATCH.obs, BATCH.action, *np.zeros((3, B), "float32"))
    state, metrics = jax.jit(
        lambda: ppo_update(ppo_init(ACTOR, config), rollout, KEY, model, config)
    )()
    gradient = np.outer(BATCH.obs.mean(0), np.ones(A))
    np.testing.assert_allclose(ACTOR - state.params, 0.01 * 2 * gradient, atol=1e-6)
    assert metrics["objectives/mean"] == pytest.approx((BATCH.obs @ ACTOR).sum() / B, abs=1e-5)


def test_settings_with_terms_can_be_a_static_argument():
    one, same, other = (
        SACUpdateConfig(actor_objectives={"smooth": {"id": Smooth, "scale": x}}) for x in (1, 1, 2)
    )
    assert len({one, same, other}) == 2


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (Smooth(), "mine must be a dict with an id and a scale"),
        ({"scale": 1}, r"Give an id, as actor_objectives\.mine\.id"),
        ({"id": dict}, r"mine\.id must name a class with a loss method"),
        ({"id": Smooth, "scale": -1}, r"mine\.scale must be a number, 0 or more"),
        ({"id": Smooth, "gian": 1}, r"no setting actor_objectives\.mine\.gian"),
        ({"id": Smooth(), "gain": 1}, r"mine\.id is an instance, so it takes no gain"),
        ({"id": Of(lambda *_: 0.0)}, "mine must return a scalar and a dict"),
        ({"id": Of(lambda a, *_: (a.greedy, {}))}, r"mine must be a scalar.* got \[7, 3\]"),
        ({"id": Of(lambda a, *_: (0.0, {"x": a.greedy}))}, "metric x of actor_objectives/mine"),
        ({"id": Of(lambda a, b: 0)}, "mine fails with TypeError"),
        ({"id": Of(lambda a, b, _: a.greedy + b.obs)}, r"mine fails .*\n  at .*test_objectives.py"),
    ],
)
def test_a_wrong_term_is_refused_by_name(entry, message):
    with pytest.raises(UsageError, match=message):
        config = TD3UpdateConfig(actor_objectives={"mine": entry})
        jax.eval_shape(
            lambda w: td3_actor_loss(w, CRITICS[0], BATCH.obs, TD3, config, batch=BATCH, key=KEY),
            ACTOR,
        )


def test_a_penalty_s_name_points_to_its_setting():
    with pytest.raises(UsageError, match="saturation_weight is its scale"):
        TD3UpdateConfig(actor_objectives={"saturation": {"scale": 0.1}})


def test_no_loss_drops_a_term_for_want_of_the_batch():
    terms = {"actor_objectives": {"smooth": {"id": Smooth}}}
    with pytest.raises(UsageError, match="need the batch"):
        td3_actor_loss(ACTOR, CRITICS[0], BATCH.obs, TD3, TD3UpdateConfig(**terms))
    with pytest.raises(UsageError, match="need the batch"):
        sac_actor_loss(ACTOR, None, BATCH.obs, KEY, SAC, SACUpdateConfig(**terms))
