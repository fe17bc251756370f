import jax
import numpy as np
import pytest
from one_program import compiled

from jaxrl_hier.networks import MLP, GatedMLP

X, ACTION = np.random.default_rng(0).normal(size=(4, 5)), np.ones((4, 3))
NETWORK = MLP(9, (60, 70))


@pytest.fixture(scope="module")
def params():
    return compiled(NETWORK.init)(jax.random.key(0), X, ACTION)


def test_the_action_enters_both_hidden_layers(params):
    first, second, last = (layer["kernel"] for layer in params["params"].values())
    hidden = np.maximum(np.hstack([X, ACTION]) @ first, 0)
    hidden = np.maximum(np.hstack([hidden, ACTION]) @ second, 0)
    np.testing.assert_allclose(compiled(NETWORK.apply)(params, X, ACTION), hidden @ last, atol=1e-5)


def test_initial_weights_fill_their_ranges(params):
    for layer, limit in zip(params["params"].values(), [8**-0.5, 63**-0.5, 0.003], strict=True):
        assert 0.98 * limit < np.abs(layer["kernel"]).max() <= limit
        assert not layer["bias"].any()


def test_a_residual_block_adds_two_normalised_layers_to_its_input():
    def normalised(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)

    network = MLP(2, (8,), layer_norm=True, blocks=1)
    params = compiled(network.init)(jax.random.key(0), X)
    first, inner, outer, last = (params["params"][f"Dense_{i}"]["kernel"] for i in range(4))
    hidden = np.maximum(normalised(X @ first), 0)
    hidden += normalised(np.maximum(normalised(hidden @ inner), 0) @ outer)
    np.testing.assert_allclose(compiled(network.apply)(params, X), hidden @ last, atol=1e-6)


def test_a_gated_block_adds_the_product_of_its_two_halves():
    x, network = np.float32([0.5, -2.0]), GatedMLP(1, (3,))
    params = network.init(jax.random.key(0), x)
    first, both, back, last = (np.array(x["kernel"]) for x in params["params"].values())
    gate, value = np.split(x @ first @ both, 2)
    expected = (x @ first + (gate / (1 + np.exp(-gate)) * value) @ back) @ last
    np.testing.assert_allclose(network.apply(params, x), expected, rtol=1e-4)
