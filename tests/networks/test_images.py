import chex
import flax.linen as nn
import jax
import numpy as np
import pytest
from one_program import compiled

from jaxrl_hier import UsageError
from jaxrl_hier.networks import (
    Conv,
    ImageDecoder,
    ImageEncoder,
    PatchDecoder,
    PatchEncoder,
    preprocess_pixels,
    restore_pixels,
)

KEY = jax.random.PRNGKey(0)
RNG = np.random.default_rng(0)


def normal(shape):
    return RNG.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("kernel", "stride", "size"), [(4, 2, (9, 8)), (5, 2, (7, 10)), (3, 1, (5, 4)), (4, 3, (5, 9))]
)
def test_the_fast_convolution_equals_flaxs_in_values_and_gradients(
    kernel, stride, size, transposed
):
    size = (1, 1) if transposed and size == (7, 10) else size
    native = nn.ConvTranspose if transposed else nn.Conv
    theirs = native(5, (kernel, kernel), (stride, stride), "VALID")
    x = normal((2, 1, *size, 3))
    params = {"params": {"kernel": normal((kernel, kernel, 3, 5)), "bias": normal(5)}}
    weights = normal(jax.eval_shape(theirs.apply, params, x).shape)

    def both(layer):
        y, pull = jax.vjp(layer.apply, params, x)
        return y, pull(weights)

    ours, expected = jax.jit(lambda: (both(Conv(5, kernel, stride, transposed)), both(theirs)))()
    chex.assert_trees_all_close(ours, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
def test_many_images_go_in_pieces_which_changes_only_the_memory(transposed):
    layer, x = Conv(8, 7, 1, transposed), normal((96, 20, 20, 8))
    params = {"params": {"kernel": normal((7, 7, 8, 8)) / 50, "bias": normal(8)}}
    gradient = jax.jit(jax.grad(lambda params, x: (layer.apply(params, x) ** 2).sum(), (0, 1)))
    whole = gradient.lower(params, x).compile()
    each = [gradient(params, image[None]) for image in x]
    summed = jax.tree.map(lambda *parts: np.sum(parts, 0), *(of_params for of_params, _ in each))
    expected = summed, np.concatenate([of_image for _, of_image in each])
    chex.assert_trees_all_close(whole(params, x), expected, rtol=1e-3, atol=0.1)
    places = 20**2 if transposed else 14**2
    assert whole.memory_analysis().temp_size_in_bytes < 4 * (96 * places * 7 * 7 * 8) / 2


@pytest.mark.parametrize("transposed", [False, True])
def test_other_devices_get_the_native_convolution(transposed, monkeypatch):
    layer, x = Conv(5, 5, 2, transposed), normal((2, 9, 9, 3))
    params = {"params": {"kernel": normal((5, 5, 3, 5)), "bias": normal(5)}}
    for platform in ("cpu", "cuda", "tpu"):
        exported = jax.export.export(jax.jit(layer.apply), platforms=[platform])(params, x)
        assert ("stablehlo.convolution" in exported.mlir_module()) == (platform != "cpu")
    fast = jax.jit(layer.apply)(params, x)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    np.testing.assert_allclose(layer.apply(params, x), fast, atol=1e-4)


@pytest.mark.parametrize("side", [32, 64, 96, 128])
def test_every_side_encodes_to_1024_and_decodes_to_itself(side):
    def shape(net, x):
        return jax.eval_shape(net.init_with_output, KEY, np.zeros(x, np.float32))[0].shape

    assert shape(ImageEncoder(), (2, 3, side, side, 5)) == (2, 3, 1024)
    assert shape(ImageEncoder(7, width=0.1), (side, side, 1)) == (7,)
    assert shape(ImageDecoder(side, 5, width=0.1), (2, 3, 11)) == (2, 3, side, side, 5)


def test_the_published_networks_have_their_sizes():
    def size(net, x):
        params = jax.eval_shape(net.init, KEY, np.zeros(x, np.float32))
        return sum(leaf.size for leaf in jax.tree.leaves(params))

    channels = [(3, 32), (32, 64), (64, 128), (128, 256)]
    assert size(ImageEncoder(1024), (64, 64, 3)) == sum((16 * a + 1) * b for a, b in channels)
    layers = [(1, 230, 1024), (5, 1024, 128), (5, 128, 64), (6, 64, 32), (6, 32, 3)]
    assert size(ImageDecoder(64), (230,)) == sum((k * k * a + 1) * b for k, a, b in layers)
    with pytest.raises(UsageError, match=r"image side must be one of .* is 84 by 84"):
        size(ImageEncoder(), (84, 84, 3))


def test_pixels_keep_five_bits_and_get_fresh_noise():
    pixels = np.tile(np.uint8([0, 7, 8, 133, 255]), (500, 1))
    x = np.asarray(preprocess_pixels(KEY, pixels))
    lowest = np.array([0, 0, 1, 16, 31]) / 32 - 0.5
    np.testing.assert_allclose([x.min(0), x.max(0)], [lowest, lowest + 1 / 32], atol=1e-3)
    np.testing.assert_array_equal(restore_pixels(x)[0], [0, 0, 8, 128, 248])


@pytest.mark.parametrize("size", [(64, 64), (17, 38)])
def test_the_patch_encoder_equals_flaxs_convolutions(size):
    encoder, x = PatchEncoder(5, width=0.1), normal((2, *size, 6))
    params = jax.tree.map(lambda x: normal(x.shape), jax.eval_shape(encoder.init, KEY, x))["params"]
    expected = x
    for i, (channels, kernel, stride) in enumerate([(3, 4, 4), (6, 3, 2), (6, 3, 2)]):
        layer = nn.Conv(channels, (kernel, kernel), stride)
        expected = np.maximum(compiled(layer.apply)({"params": params[f"Conv_{i}"]}, expected), 0)
    expected = expected.reshape(2, -1) @ params["Dense_0"]["kernel"] + params["Dense_0"]["bias"]
    np.testing.assert_allclose(jax.jit(encoder.apply)({"params": params}, x), expected, rtol=1e-3)


def test_the_patch_decoder_equals_a_plain_loop_over_pixels():
    decoder, features = PatchDecoder((18, 35, 2), width=0.1), normal(4)
    params = jax.tree.map(lambda x: normal(x.shape), jax.eval_shape(decoder.init, KEY, features))
    image = jax.jit(decoder.apply)(params, features[None, None])[0, 0]
    layers = [params["params"][f"Dense_{i}"] for i in range(4)]
    assert image.shape == (18, 35, 2)
    for row, column in RNG.integers((18, 35), size=(40, 2)):
        x = features
        for layer, side, grid in zip(
            layers, (16, 8, 4, 1), [(2, 3), (2, 2), (2, 2), (4, 4)], strict=True
        ):
            cells = (x @ layer["kernel"] + layer["bias"]).reshape(*grid, -1)
            pixel = cells[row // side % grid[0], column // side % grid[1]]
            x = np.maximum(pixel, 0)
        np.testing.assert_allclose(image[row, column], pixel, rtol=1e-3, atol=1e-3)
