import jax
import numpy as np
import pytest
from one_program import compiled

from jaxrl_hier.networks import PointDecoder, PointEncoder

KEY = jax.random.key(0)


def test_a_thing_that_moves_by_a_patch_moves_its_points_by_a_cell():
    frames = np.zeros((2, 20, 20, 1), np.float32)
    frames[0, 8:12, 4:8] = frames[1, 8:12, 8:12] = 1
    encoder = PointEncoder(embedding=2)
    params = jax.tree.map(np.ones_like, compiled(encoder.init)(KEY, frames))
    # Five cells span -1 to 1, and the coordinates are tripled.
    np.testing.assert_allclose(
        compiled(encoder.apply)(params, frames), [[-1.5, 0], [0, 0]], atol=1e-5
    )


@pytest.mark.parametrize("shape", [(64, 64, 3), (17, 30, 1)])
def test_images_of_any_size_are_encoded_and_drawn(shape):
    images = np.zeros((3, 2, *shape), np.float32)
    code, _ = jax.eval_shape(PointEncoder(5).init_with_output, KEY, images)
    drawn, _ = jax.eval_shape(PointDecoder(shape).init_with_output, KEY, code)
    assert (code.shape, drawn.shape) == ((3, 2, 5), images.shape)
