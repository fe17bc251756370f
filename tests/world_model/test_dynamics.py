import functools

import chex
import jax
import numpy as np
import pytest

from jaxrl_hier.core._trees import index
from jaxrl_hier.world_model import RSSM, Latent, filter_states, imagine

T, B, A, E, S, D = 5, 3, 2, 7, 4, 6
KEY = jax.random.PRNGKey(0)
RNG = np.random.default_rng(0)
ACTIONS, EMBEDDINGS = (RNG.normal(size=(T, B, n)).astype(np.float32) for n in (A, E))


@functools.cache
def model(kind):
    rssm = RSSM(S, D, (8,), kind)
    shapes = jax.eval_shape(rssm.init, KEY, ACTIONS[0], EMBEDDINGS[0])
    params = jax.tree.map(lambda x: RNG.normal(0, 0.4, x.shape).astype(np.float32), shapes)
    steps = (
        jax.jit(functools.partial(rssm.apply, params, method=m)) for m in ("transition", "correct")
    )
    return rssm, params["params"], *steps


def noise_of(state):
    return (state.sample - state.mean) / state.std


@pytest.mark.parametrize("kind", ["rssm", "stochastic", "deterministic"])
def test_filtering_and_imagining_equal_repeated_single_steps(kind):
    rssm, _, transition, correct = model(kind)
    state = dream = start = rssm.start((B,))
    priors, posteriors = jax.device_get(
        filter_states(KEY, transition, correct, start, ACTIONS, EMBEDDINGS)
    )
    dreams = jax.device_get(imagine(KEY, transition, start, ACTIONS))
    for t in range(T):
        prior = transition(state, ACTIONS[t], noise_of(priors)[t])
        state = correct(prior, EMBEDDINGS[t], noise_of(posteriors)[t])
        dream = transition(dream, ACTIONS[t], noise_of(dreams)[t])
        expected = index((priors, posteriors, dreams), t)
        chex.assert_trees_all_close((prior, state, dream), expected, atol=1e-4)
    assert posteriors.features.shape == (T, B, S if kind == "stochastic" else S + D)
    spread = 0 if kind == "deterministic" else 1
    for states in (priors, posteriors, dreams):
        assert noise_of(states).std() == pytest.approx(spread, abs=0.3 * spread)


def test_a_step_follows_the_equations():
    _, params, transition, correct = model("rssm")

    def affine(layer, x):
        return x @ layer["kernel"] + layer["bias"]

    def gaussian(own, x):
        mean, raw = np.split(
            affine(own["Dense_1"], np.maximum(affine(own["Dense_0"], x), 0)), 2, -1
        )
        return mean, np.log1p(np.exp(raw)) + 0.1

    state = Latent(*(RNG.normal(size=(B, n)).astype(np.float32) for n in (S, S, S, D)))
    noise, cell = np.ones((B, S), np.float32), params["recurrence"]
    x = np.maximum(affine(cell["Dense_0"], np.hstack([state.sample, ACTIONS[0]])), 0)
    xr, xz, xn = np.split(affine(cell["from_input"], x), 3, -1)
    hr, hz, hn = np.split(affine(cell["from_belief"], state.belief), 3, -1)
    reset, keep = 1 / (1 + np.exp(-xr - hr)), 1 / (1 + np.exp(-xz - hz))
    belief = (1 - keep) * np.tanh(xn + reset * hn) + keep * state.belief

    prior = transition(state, ACTIONS[0], noise)
    mean, std = gaussian(params["prior"], belief)
    chex.assert_trees_all_close(prior, Latent(mean, std, mean + std, belief), atol=1e-5)
    mean, std = gaussian(params["posterior"], np.hstack([belief, EMBEDDINGS[0]]))
    posterior = correct(prior, EMBEDDINGS[0], -noise)
    chex.assert_trees_all_close(posterior, Latent(mean, std, mean - std, belief), atol=1e-5)
