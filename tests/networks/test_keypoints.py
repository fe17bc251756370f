import itertools

import jax
import numpy as np
import pytest
from one_program import compiled
from scipy.special import softmax

from jaxrl_hier.networks import (
    KeypointDecoder,
    KeypointEncoder,
    concentration,
    heatmaps,
    spatial_softmax,
)
from jaxrl_hier.networks._keypoints import pixel_positions

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)


def test_a_point_is_the_mean_cell_under_its_maps_softmax():
    logits = RNG.normal(size=(2, 3, 5, 4)).astype(np.float32)
    points = compiled(spatial_softmax)(logits)
    for b, k in np.ndindex(2, 4):
        weights = softmax(logits[b, :, :, k])
        x, y = weights.sum(0) @ [-1, -0.5, 0, 0.5, 1], weights.sum(1) @ [-1, 0, 1]
        np.testing.assert_allclose(points[b, k], [x, y], atol=1e-5)


def test_concentration_is_one_over_the_number_of_cells_that_share_a_map():
    logits = np.full((3, 4, 3), -50.0)
    logits[0, 0, 0] = logits[1, :, 1] = logits[..., 2] = 2
    np.testing.assert_allclose(compiled(concentration)(logits), [1, 1 / 4, 1 / 12], rtol=1e-5)


def test_a_heatmap_falls_with_the_distance_in_cells():
    maps = compiled(heatmaps)(np.array([[0.5, -1], [-1, 0]]), 3, 5, std=np.array([1, 2]))
    for row, column in itertools.product(range(3), range(5)):
        squares = row**2 + (column - 3) ** 2, ((row - 1) ** 2 + column**2) / 4
        np.testing.assert_allclose(maps[row, column], np.exp(-0.5 * np.array(squares)), rtol=1e-5)


def test_the_points_follow_a_blob_that_moves_by_whole_cells():
    frames = np.zeros((2, 36, 68, 1), np.float32)
    frames[0, 12:16, 20:24] = frames[1, 20:24, 32:36] = 1e3
    encoder = KeypointEncoder(count=3)
    before, after = jax.jit(encoder.apply)(jax.jit(encoder.init)(KEY, frames), frames)
    # It moves by 3 of the 16 steps across, and by 2 of the 8 steps down.
    np.testing.assert_allclose(after - before, [[2 * 3 / 16, 2 * 2 / 8]] * 3, atol=1e-3)


def test_the_corner_points_lie_in_the_middle_of_the_corner_cells():
    places = pixel_positions(np.array([[-1, -1], [1, 1]]), 64, 30)
    # The cells of 30 columns begin at column -1, and end at column 30.
    np.testing.assert_allclose(places, [[0.5, 1.5], [28.5, 61.5]])


@pytest.mark.parametrize(("point", "corner"), [((1, -1), (0, 1)), ((-1, 1), (1, 0))])
def test_the_decoder_draws_near_its_point(point, corner):
    decoder, points = KeypointDecoder((45, 66, 3)), np.float32([point])
    drawn = np.abs(jax.jit(decoder.apply)(jax.jit(decoder.init)(KEY, points), points))
    assert drawn.shape == (22, 33, 3)
    quarters = drawn[:, :32].reshape(2, 11, 2, 16, 3).sum((1, 3, 4))
    assert quarters[corner] > 0.99 * quarters.sum()
