"""The losses of a model with no decoder, and imagination under a policy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from one_program import compiled

from jaxrl_hier.core import Transition
from jaxrl_hier.world_model import (
    LatentPrediction,
    consistency_loss,
    imagine_policy,
    latent_model_loss,
)

KEY = jax.random.key(0)


def test_consistency_is_a_decayed_mean_that_ignores_padding_and_trains_no_target():
    predicted, encoded = np.random.default_rng(0).normal(size=(2, 3, 4, 2)).astype(np.float32)
    mask, scale = np.arange(3)[:, None] <= np.array([2, 2, 1, 0]), np.array([0.5, 2])
    expected = sum(
        0.8**t * np.mean(((predicted[t, b] - encoded[t, b]) / scale) ** 2) / 12
        for t, b in np.argwhere(mask)
    )
    encoded[~mask] = np.nan
    loss, slopes = compiled(jax.value_and_grad(consistency_loss, (0, 1)))(
        predicted, encoded, mask, decay=0.8, scale=scale
    )
    assert loss == pytest.approx(expected, rel=1e-5)
    assert slopes[0][mask].all() and not slopes[0][~mask].any() and not slopes[1].any()


def test_the_model_is_unrolled_from_its_own_predictions():
    """The latent should gain 1 in each step, but the model adds 2. Its heads know nothing."""

    def predict(latent, action):
        return LatentPrediction(latent + 2 * action, jnp.zeros((1, 5)), jnp.zeros(1))

    obs, ones = jnp.arange(2.0).reshape(2, 1, 1), jnp.ones((2, 1))
    window = Transition(obs, ones[..., None], 3 * ones, obs + 1, ones)
    loss, metrics = compiled(latent_model_loss)(
        predict, window, ones > 0, limit=2, reward_weight=0.1, continues_weight=10
    )
    consistency, reward, continues = (1 + 0.5 * 2**2) / 2, 0.75 * np.log(5), 0.75 * np.log(2)
    assert loss == pytest.approx(consistency + 0.1 * reward + 10 * continues, rel=1e-5)
    assert metrics["reward_error"] == pytest.approx(3)


@pytest.mark.parametrize("robust", [False, True])
def test_a_regressed_reward_and_an_expected_error_have_their_losses(robust):
    """The latent is off by 3 and 4 in its two entries, and the reward by 2."""

    def predict(latent, action):
        return LatentPrediction(
            latent, jnp.ones((1, 1)), jnp.full(1, 50.0), jnp.log(jnp.full(1, 2))
        )

    obs, ones = jnp.zeros((1, 1, 2)), jnp.ones((1, 1))
    window = Transition(obs, ones, 3 * ones, obs + jnp.array([3, 4]), ones)
    loss, _ = compiled(latent_model_loss)(predict, window, ones > 0, limit=2, robust=robust)
    error = 12.5**0.5
    errors = (error if robust else 12.5) + 4
    assert loss == pytest.approx(errors + 0.1 * (error / 2 + np.log(2)), abs=0.003)


def test_a_policy_sees_each_imagined_state_and_gets_a_gradient():
    def imagine(gain):
        def step(x, action, key):
            return x + action, x, x < 3

        return imagine_policy(KEY, step, lambda x, key: gain * x, jnp.ones(()), horizon=3)

    expected = [[1, 2, 4], [1, 2, 4], [1, 2, 4], [2, 4, 8], [1, 1, 0]]
    np.testing.assert_array_equal(imagine(1.0), expected)
    assert jax.grad(lambda gain: imagine(gain).next_obs[-1])(1.0) == 3 * 2**2


def test_every_draw_of_an_imagination_has_its_own_key():
    def step(x, action, key):
        return x, jax.random.normal(key), 1.0

    steps = imagine_policy(KEY, step, lambda x, key: jax.random.normal(key), 0.0, horizon=4)
    assert len({*steps.action.tolist(), *steps.reward.tolist()}) == 8
