import jax.numpy as jnp
import numpy as np
from one_program import compiled

from jaxrl_hier.curiosity import EllipticalBonus, FeatureCovariance, elliptical_bonus
from jaxrl_hier.networks import fourier_features


def test_one_hot_features_give_the_log_of_one_over_their_frequency():
    covariance = FeatureCovariance.init(3).update(jnp.eye(3)[np.array([0, 0, 0, 1])])
    expected = -np.log(0.3 * np.array([0.75, 0.25, 0]) + 1e-4)
    np.testing.assert_allclose(
        compiled(elliptical_bonus)(covariance, jnp.eye(3)), expected, rtol=1e-5
    )


def test_far_positions_count_apart():
    """Three far places have 0.9, 0.1 and none of the visits."""
    bonus = compiled(EllipticalBonus.init)(2, scale=1.5)
    places = np.float32([[0, 0], [9, 0], [0, 9]])
    update, pay = compiled(EllipticalBonus.update), compiled(EllipticalBonus.__call__)
    for _ in range(20):
        bonus = update(bonus, places[np.array([0] * 9 + [1])])
    np.testing.assert_allclose(pay(bonus, places), -np.log([0.9, 0.1, 1e-4]), atol=0.1)


def test_fourier_features_are_sines_and_then_cosines():
    features = fourier_features(jnp.array([np.pi / 2]), jnp.array([[1.0, 2]]))
    np.testing.assert_allclose(features, [1, 0, 0, -1], atol=1e-6)
