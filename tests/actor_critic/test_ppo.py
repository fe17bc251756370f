import chex
import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from one_program import compiled
from scipy import special, stats

from jaxrl_hier.actor_critic import (
    PPOBatch,
    PPOUpdateConfig,
    clipped_surrogate,
    gae,
    ppo_init,
    ppo_loss,
    ppo_update,
)
from jaxrl_hier.distributions import Categorical

RNG = np.random.default_rng(0)
WEIGHTS = np.float32(RNG.normal(size=(5, 3 + 2)))
BATCH = PPOBatch(
    obs=np.float32(RNG.normal(size=(12, 5))),
    action=RNG.integers(3, size=12),
    log_prob=np.float32(-RNG.uniform(0.5, 2, 12)),
    advantage=np.float32(RNG.normal(size=12)),
    target=np.float32(RNG.normal(size=(12, 2))),
)


def model(weights, obs):
    outputs = obs @ weights
    return Categorical(outputs[:, :3]), outputs[:, 3:]


def test_advantages_equal_a_plain_sum_that_stops_at_both_kinds_of_end():
    rewards, values, next_values = np.float32(RNG.normal(size=(3, 9, 4)))
    terminated, truncated = RNG.random((2, 9, 4)) < 0.2
    expected = np.zeros((9, 4))
    for start, b in np.ndindex(9, 4):
        for t in range(start, 9):
            error = (
                rewards[t, b] + (0 if terminated[t, b] else 0.9 * next_values[t, b]) - values[t, b]
            )
            expected[start, b] += (0.9 * 0.7) ** (t - start) * error
            if terminated[t, b] or truncated[t, b]:
                break
    ends = {"terminated": terminated, "truncated": truncated}
    got = compiled(gae)(rewards, values, next_values, **ends, discount=0.9, lam=0.7)
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_the_clip_removes_only_the_gradients_that_push_a_ratio_further_out():
    ratio, advantage = np.array([1.5, 1.5, 0.5, 0.5, 1.1, 1e30]), np.array([2, -2, 2, -2, 2, 2.0])
    loss, slope = compiled(jax.value_and_grad(clipped_surrogate))(
        np.log(ratio), advantage, clip=0.2
    )
    assert loss == pytest.approx(-(2.4 - 3 + 1 - 1.6 + 2.2 + 2.4) / 6)
    np.testing.assert_allclose(6 * slope, [0, 3, -1, 0, -2.2, 0], rtol=1e-5)


def test_the_loss_equals_its_equation():
    config = PPOUpdateConfig(clip=0.3, value_weight=0.7, entropy_weight=0.11)
    outputs = BATCH.obs @ WEIGHTS
    chances = special.softmax(outputs[:, :3], -1)
    ratio = chances[range(12), BATCH.action] / np.exp(BATCH.log_prob)
    gain = np.minimum(ratio * BATCH.advantage, ratio.clip(0.7, 1.3) * BATCH.advantage)
    error = ((outputs[:, 3:] - BATCH.target) ** 2).sum(-1)
    loss, metrics = jax.jit(lambda: ppo_loss(WEIGHTS, BATCH, model, config))()
    assert loss == pytest.approx(
        np.mean(0.7 * error - gain - 0.11 * stats.entropy(chances, axis=-1)), 1e-5
    )
    assert metrics["clipped"] == pytest.approx(np.mean(abs(ratio - 1) > 0.3))
    assert metrics["kl"] == pytest.approx(np.mean(ratio - 1 - np.log(ratio)), 1e-5)


def test_an_update_ignores_the_chunks_and_the_units_of_the_advantages():
    def updated(batch, chunk_size):
        config = PPOUpdateConfig(epochs=3, batch_size=6, chunk_size=chunk_size, lr=0.01)
        state = ppo_init(jnp.asarray(WEIGHTS), config)
        return jax.jit(lambda: ppo_update(state, batch, jax.random.key(0), model, config))()

    state, metrics = updated(BATCH, 6)
    shifted = BATCH._replace(advantage=30 * BATCH.advantage + 7)
    chex.assert_trees_all_close((state, metrics), updated(shifted, 4), atol=1e-4)
    assert state.optimizer[1][0].count == 3 * 2


def test_the_exact_kl_is_a_metric_and_on_request_a_penalty():
    """KL(N(0, 1) ‖ N(2, 1)) is 2."""

    def gaussian(mean):
        return distrax.Normal(mean, 1.0)

    @compiled
    def loss(weight):
        zeros, config = jnp.zeros(3), PPOUpdateConfig(kl_weight=weight)
        batch = PPOBatch(zeros, zeros, zeros, zeros, zeros)
        return ppo_loss(
            2.0, batch, lambda w, x: (gaussian(w + x), x), config, old_policy=gaussian(zeros)
        )

    assert loss(0)[1]["exact_kl"] == pytest.approx(2)
    assert loss(0.25)[0] - loss(0)[0] == pytest.approx(0.5)
