"""SAC's mathematics for discrete and mixed actions, against plain loops."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from jaxrl_hier import UsageError
from jaxrl_hier.actor_critic import (
    SACModel,
    SACUpdateConfig,
    choice_loss,
    choice_outputs,
    choice_value,
    mixed_policy,
    sac_actor_loss,
    sac_init,
    sac_target,
    sac_update,
    squashed_policy,
)
from jaxrl_hier.core import Bounds, Transition

KEY = jax.random.key(0)


def test_a_value_adds_the_state_s_each_entry_s_and_the_combination_s():
    outputs = np.array([100, 10, 20, 1, 2, 3, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    assert choice_outputs((2, 3)) == 12
    value = choice_value(outputs, np.array([0.0, 1, 1, 0, 0]), (2, 3))
    assert value == pytest.approx(100 + 20 + 1 + 0.4)
    assert (choice_outputs((7,)), choice_outputs((2,) * 9)) == (8, 19)


@pytest.mark.parametrize("choices", [(4,), (2, 3, 2), (20, 20)])
def test_probabilities_give_the_exact_expectation(choices):
    random = np.random.default_rng(0)
    outputs = random.normal(size=choice_outputs(choices))
    chances = [softmax(random.normal(size=n)) for n in choices]
    combinations = list(itertools.product(*map(range, choices)))
    codes = [
        np.concatenate([np.eye(n)[i] for n, i in zip(choices, x, strict=True)])
        for x in combinations
    ]
    weights = [np.prod([p[i] for p, i in zip(chances, x, strict=True)]) for x in combinations]
    value = jax.jit(choice_value, static_argnums=2)
    each = value(outputs, np.array([*codes, np.concatenate(chances)]), choices)
    assert each[-1] == pytest.approx(np.dot(weights, each[:-1]), abs=1e-5)


def tabular(size=0):
    """The actor's parameters are its outputs, a critic's are its own, and the state is the mask."""

    def policy(params, mask):
        outputs = jnp.broadcast_to(params, (len(mask), len(params)))
        continuous = squashed_policy(outputs[:, :2]) if size else None
        return mixed_policy(continuous, outputs[:, 2 * size :], (3,), mask)

    def critic(params, mask, action):
        return choice_value(params, action[:, size:], (3,)) - ((action[:, :size] - 2) ** 2).sum(-1)

    return SACModel(
        policy, critic, Bounds(jnp.zeros(size + 3), jnp.ones(size + 3).at[:size].set(4))
    )


def batch_of(masks, size=0):
    masks, zero = jnp.array(masks, bool), jnp.zeros(len(masks))
    action = jnp.zeros((len(masks), size + 3)).at[:, size].set(1)
    return Transition(masks, action, zero + 1, masks, zero + 1)


def test_an_illegal_action_enters_neither_the_target_nor_the_actor_s_loss():
    config = SACUpdateConfig(discount=0.5, temperature=0.2, num_critics=1)
    logits, values = np.array([1.0, 50, 0]), np.array([2.0, 1e6, 4])
    state = sac_init(jnp.array(logits), [jnp.array([0, *values])], config, discrete=True)
    batch = batch_of([[1, 0, 1], [0, 0, 1]])
    chances = softmax(logits[::2])
    soft = [chances @ (values[::2] - 0.2 * np.log(chances)), 4]
    target = jax.jit(lambda: sac_target(state, batch, KEY, tabular(), config))()
    np.testing.assert_allclose(target, 1 + 0.5 * np.array(soft), rtol=1e-6)

    def loss(actor):
        return sac_actor_loss(actor, state, batch.obs, KEY, tabular(), config)

    (value, metrics), gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))(state.actor)
    best = softmax(values[::2] / 0.2)
    assert value == pytest.approx(-(chances @ values[::2] + 4 + best @ np.log(chances)) / 2)
    assert metrics["discrete_entropy"] == pytest.approx(-chances @ np.log2(chances))
    assert gradient[1] == 0 and gradient[0] > 0 > gradient[2]


def test_a_choice_that_the_policy_ruled_out_still_has_a_gradient():
    logits, values = np.array([30.0, 0, 0, 1, 2]), np.array([0.0, 1, 3, 9, 1])
    mask = np.array([1, 1, 1, 0, 1])

    def loss(logits):
        return choice_loss(mixed_policy(None, logits, (2, 3), mask), values, 0.5)

    expected = np.zeros(5)
    for legal in ([0, 1], [2, 4]):
        expected[legal] = softmax(logits[legal]) - softmax(values[legal] / 0.5)
    np.testing.assert_allclose(jax.jit(jax.grad(loss))(logits), expected, atol=1e-6)


def test_without_an_actor_the_policy_is_a_softmax_whose_temperature_keeps_the_entropy():
    config = SACUpdateConfig(
        critic_lr=1e-9, discrete_temperature_lr=0.02, num_critics=1, delay=1, discrete_entropy=0.5
    )

    def policy(actor, mask):
        logits = actor.critics[0][1:] / actor.temperature
        return mixed_policy(None, jnp.broadcast_to(logits, mask.shape), (3,), mask)

    model = tabular()._replace(policy=policy)
    batches = jax.tree.map(lambda x: x[None], batch_of([[1, 0, 1]] * 4))
    start = sac_init(None, [jnp.array([0.0, 0, 9, 1])], config, discrete=True)
    state, _ = jax.lax.scan(
        lambda x, key: sac_update(x, batches, key, model, config),
        start,
        jax.random.split(KEY, 1000),
    )
    # Half a bit is the entropy of the chances 0.11 and 0.89, and the legal values differ by 1.
    assert state.actor.temperature == pytest.approx(1 / np.log(0.89 / 0.11), rel=0.02)


def test_a_last_observation_may_forbid_everything():
    policy = mixed_policy(None, jnp.zeros(5), (2, 3), jnp.array([0, 0, 1, 0, 1]))
    action, log_probs = policy.expectation(KEY)
    np.testing.assert_allclose(action, [0.5, 0.5, 0.5, 0, 0.5])
    assert -log_probs[1] == pytest.approx(np.log(4)) == policy.most_entropy


def test_each_temperature_steers_its_own_entropy_and_the_actor_finds_the_best_action():
    config = SACUpdateConfig(
        actor_lr=0.02, critic_lr=1e-9, temperature_lr=0.02, delay=1, discrete_entropy=0.4
    )
    model, critics = tabular(size=1), [jnp.array([0.0, 0, 9, 1])] * 2
    batches = jax.tree.map(lambda x: x[None], batch_of([[1, 0, 1]] * 64, size=1))

    def step(state, key):
        return sac_update(state, batches, key, model, config)

    start = sac_init(jnp.zeros(5), critics, config, discrete=True)
    state, metrics = jax.lax.scan(step, start, jax.random.split(KEY, 2000))
    assert metrics["entropy"][-500:].mean() == pytest.approx(-0.5, abs=0.05)
    assert metrics["discrete_entropy"][-500:].mean() == pytest.approx(0.4, abs=0.03)
    np.testing.assert_allclose(model.actor(state.actor, batches.obs[0])[0], [2, 0, 0, 1], atol=0.2)


def test_mistakes_are_named():
    config = SACUpdateConfig(num_critics=1)
    state = sac_init(jnp.zeros(3), [jnp.zeros(4)], config)
    with pytest.raises(UsageError, match="discrete=True"):
        sac_target(state, batch_of([[1, 1, 1]]), KEY, tabular(), config)
    with pytest.raises(UsageError, match=r"logits must have shape \[..., 5\]"):
        mixed_policy(None, jnp.zeros(4), (2, 3))
    with pytest.raises(UsageError, match=r"outputs \[..., 4\]"):
        choice_value(jnp.zeros(3), jnp.zeros(3), (3,))
