import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from scipy import integrate, stats

from jaxrl_hier.core import ReturnScale
from jaxrl_hier.core._observations import Normalizer
from jaxrl_hier.curiosity import (
    ResidualMLP,
    UNet,
    action_code,
    disagreement,
    forward_error,
    standard_kl,
)
from jaxrl_hier.curiosity._networks import Decoder
from jaxrl_hier.networks import ActorCritic, Conv, ObservationEncoder

KEY, RNG = jax.random.key(0), np.random.default_rng(0)
STACK, CODE = np.zeros((2, 84, 84, 4), np.float32), np.zeros((2, 4), np.float32)


@pytest.mark.parametrize(
    ("network", "inputs", "count"),
    [
        (ObservationEncoder(512), [{"image": STACK}], 1_684_128),
        (ResidualMLP(512), [np.zeros((2, 512)), CODE], 2_647_040),
        (UNet(), [STACK, CODE], 6_786_820),
        (ActorCritic(4, hidden=(512, 512), shared=True), [{"image": STACK}], 2_212_005),
    ],
)
def test_the_published_parameter_counts(network, inputs, count):
    assert sum(x.size for x in jax.tree.leaves(jax.eval_shape(network.init, KEY, *inputs))) == count


@pytest.mark.parametrize("shape", [(84, 84, 4), (17, 31, 3)])
def test_images_come_back_at_their_size(shape):
    image = np.zeros((2, *shape), np.float32)
    assert jax.eval_shape(UNet().init_with_output, KEY, image, CODE)[0].shape == image.shape
    for spherical, std in ((True, ()), (False, image.shape)):
        got = jax.eval_shape(Decoder(shape, spherical).init_with_output, KEY, CODE)[0]
        assert (got[0].shape, got[1].shape) == (image.shape, std)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("kernel", "stride"), [(8, 3), (4, 2)])
def test_same_padding_is_flaxs(transposed, kernel, stride):
    x, ours = np.float32(RNG.normal(size=(2, 7, 6, 3))), Conv(2, kernel, stride, transposed, True)
    theirs = (nn.ConvTranspose if transposed else nn.Conv)(2, (kernel,) * 2, (stride,) * 2)
    got, params = jax.jit(ours.init_with_output)(KEY, x)
    np.testing.assert_allclose(got, theirs.apply(params, x), atol=1e-5)


def test_the_residual_model_equals_a_plain_loop():
    x, code = np.float32(RNG.normal(size=(3, 5))), np.float32(RNG.normal(size=(3, 2)))
    got, params = jax.jit(ResidualMLP(4, hidden_size=6, blocks=2).init_with_output)(KEY, x, code)
    layers = iter(params["params"].values())

    def layer(h, slope):
        y = np.hstack([h, code]) @ np.asarray(next(layers)["kernel"])
        return np.where(y > 0, y, slope * y)

    h = layer(x, 0.2)
    for _ in range(2):
        h = h + layer(layer(h, 0.2), 1)
    np.testing.assert_allclose(got, layer(h, 1), atol=1e-5)


def test_the_equations():
    predicted, target = jnp.array([1.0, 2, 3]), jnp.array([1.0, 0, 7])
    error, slopes = jax.value_and_grad(forward_error, (0, 1))(predicted, target)
    assert error == pytest.approx(20 / 3) and slopes[0].any() and not slopes[1].any()
    assert disagreement(jnp.array([[0.0, 5], [2, 5]])) == 0.5
    q = stats.norm(0.4, 1.7)
    kl = integrate.quad(lambda x: q.pdf(x) * (q.logpdf(x) - stats.norm.logpdf(x)), -20, 20)[0]
    assert standard_kl(jnp.full(3, 0.4), jnp.full(3, 1.7)) == pytest.approx(3 * kl, 1e-5)


def test_the_code_of_a_composite_action():
    box = spaces.Box(np.float32([0, -np.inf]), np.float32([8, np.inf]))
    space = spaces.Tuple([spaces.Discrete(3, start=5), box, spaces.Box(0, 4, (1,), np.uint8)])
    code = action_code(space, (np.array([6]), np.float32([[6, 9]]), np.uint8([[1]])))
    np.testing.assert_allclose(code, [[0, 1, 0, 0.5, 9, -0.5]])


def test_the_return_filter_runs_along_time_and_across_rollouts():
    alone = ReturnScale.init(1).update(jnp.ones((3, 1)), discount=0.99)
    assert alone.sums[0] == pytest.approx(2.9701)
    assert alone.stats.variance == pytest.approx(0.64703, abs=1e-5)
    assert alone.normalize(1.0) == pytest.approx(0.64703**-0.5, abs=1e-4)

    rewards = jnp.zeros((2, 3)).at[:, 1].set(1)
    scale = ReturnScale.init(3).update(rewards, discount=0.5).update(rewards, discount=0.5)
    np.testing.assert_array_equal(scale.sums, [0, 1.875, 0])
    restart = np.array([[False], [True]])
    assert scale.update(rewards, discount=0.5, restart=restart).sums[1] == 1
    assert ReturnScale.init(3).update(0 * rewards, discount=0.5).normalize(0.0) == 0


def test_observations_are_normalised_by_kind():
    eye = spaces.Box(0, 255, (16, 16, 1), np.uint8)
    normalizer = Normalizer(spaces.Tuple([eye, spaces.Box(-9, 9, (2,)), spaces.Discrete(4)]))
    images = np.uint8(RNG.integers(256, size=(6, 16, 16, 1)))
    obs = (images, np.float32([[x, 3] for x in range(6)]), np.ones(6, int))
    parts = jax.jit(lambda: normalizer(normalizer.update(normalizer.init(), obs), obs))()
    expected = (images - images.mean(0)) / images.std(0).mean()
    np.testing.assert_allclose(parts["image"], expected, atol=1e-4)
    np.testing.assert_allclose(
        parts["vector"][0], [-2.5 / np.std(range(6)), 0, 0, 2, 0, 0], atol=1e-4
    )
