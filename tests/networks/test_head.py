import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxrl_hier.networks import Head, ImageDecoder, point_prediction

M, X = np.float32([[0.3, -2.0], [4.0, 0.0]]), np.float32([[0.5, -0.9], [0.0, 0.7]])
TRUNCATED = stats.truncnorm((-1 - M) / 0.5, (1 - M) / 0.5, M, 0.5)
OUTPUTS = {
    "gaussian": (stats.norm.logpdf(X, M, 0.5), M),
    "squared_error": (-((X - M) ** 2), M),
    "truncated_gaussian": (TRUNCATED.logpdf(X), TRUNCATED.mean()),
    "squashed_gaussian": (stats.norm.logpdf(np.arctanh(X), M, 0.5) - np.log(1 - X**2), np.tanh(M)),
    "deterministic": (np.full((2, 2), -np.inf), M),
    "bernoulli": (X * special.log_expit(M) + (1 - X) * special.log_expit(-M), special.expit(M)),
}


def layer(kernel):
    return {"kernel": np.float32(kernel), "bias": np.zeros(2, np.float32)}


@pytest.mark.parametrize("output", OUTPUTS)
def test_each_output_scores_and_predicts_as_scipy_does(output):
    @jax.jit
    def run(features):
        distribution = Head((2,), (), output, 0.5).apply(
            {"params": {"loc": layer(np.eye(2))}}, features
        )
        return distribution.log_prob(X), point_prediction(distribution)

    scores, point = run(M)
    np.testing.assert_allclose(scores, OUTPUTS[output][0].sum(-1), rtol=1e-4)
    np.testing.assert_allclose(point, OUTPUTS[output][1], atol=1e-4)


def test_a_learned_deviation_starts_near_one():
    params = {"params": {"loc": layer(np.eye(2)), "std": layer([[0, 1], [0, 0]])}}
    distribution = Head((2,), (), std=None, mean_activation=abs).apply(params, M[0])
    np.testing.assert_allclose(distribution.scale, [1.0155, np.log1p(np.exp(0.85)) + 0.01], 1e-4)
    np.testing.assert_allclose(distribution.loc, [0.3, 2])


def test_a_decoder_can_be_the_body():
    head = Head((32, 32, 1), std=None, body=ImageDecoder(32, 1, 0.05))

    def score(key):
        return head.init_with_output(key, M)[0].log_prob(np.zeros((32, 32, 1)))

    assert jax.eval_shape(score, jax.random.PRNGKey(0)).shape == (2,)
