import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from one_program import compiled
from scipy import stats

from jaxrl_hier import UsageError
from jaxrl_hier.core import Bounds, encode, encoded_size, zeros

MIXED = spaces.Dict(
    {
        "a": spaces.Discrete(3, start=5),
        "b": spaces.Tuple(
            [spaces.Box(0, 255, (1, 2), np.uint8), spaces.Box(-9, 9, (), np.float64)]
        ),
        "c": spaces.MultiDiscrete([2, 3], start=[1, -1]),
        "d": spaces.MultiBinary(2),
    }
)
MEMBER = {"a": 6, "b": (np.uint8([[51, 255]]), -2.5), "c": np.array([2, -1]), "d": np.int8([1, 0])}
ENCODED = [0, 1, 0, 0.2, 1, -2.5, 0, 1, 1, 0, 0, 1, 0]
encoded = compiled(lambda x: encode(MIXED, x))


@pytest.mark.parametrize("batch", [(), (7,), (5, 7)])
def test_encode_flattens_every_kind_of_space(batch):
    x = jax.tree.map(lambda x: np.broadcast_to(x, batch + np.shape(x)), MEMBER)
    np.testing.assert_allclose(encoded(x), np.broadcast_to(ENCODED, (*batch, 13)), rtol=1e-6)
    assert encoded_size(MIXED) == 13


def test_zeros_keeps_images_small_and_narrows_doubles():
    image, double = zeros(MIXED)["b"]
    assert (image.dtype, image.shape, double.dtype) == (np.uint8, (1, 2), np.float32)


def test_an_unsupported_space_is_named():
    with pytest.raises(UsageError, match="Text"):
        zeros(spaces.Dict(note=spaces.Text(5)))


def test_bounds_treat_each_dimension_alone():
    bounds = Bounds(jnp.array([1.0, -30.0, 4.0]), jnp.array([0.5, 30.0, 0.0]))
    np.testing.assert_allclose(bounds.clip(jnp.array([9.0, -99.0, 5.0])), [1.5, -60, 4])
    np.testing.assert_allclose(bounds.to_unit(jnp.array([1.25, -60.0, 4.0])), [0.5, -1, 0])
    draws = compiled(jax.vmap(bounds.sample))(jax.random.split(jax.random.key(0), 2000))
    assert stats.kstest(draws[:, 0], stats.uniform(0.5, 1).cdf).pvalue > 0.01
    assert stats.kstest(draws[:, 1], stats.uniform(-60, 60).cdf).pvalue > 0.01
