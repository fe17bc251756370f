"""Each family against SciPy, in float64."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from one_program import compiled
from scipy import integrate, special, stats

from jaxrl_hier import UsageError
from jaxrl_hier.distributions import (
    Categorical,
    Deterministic,
    Simplex,
    SquashedGaussian,
    TruncatedGaussian,
    for_space,
)

KEY = jax.random.PRNGKey(0)
BOX = spaces.Box(np.array([-2, 10]), np.array([2, 70]), dtype=np.float64)
CENTER, HALF = np.array([0, 40]), np.array([2, 30])
P, Q = np.array([0.3, -1.2, -0.5, 0.4]), np.array([-0.1, 0.2, 0.3, -0.6])


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def summary(spec, action, p=P, q=Q):
    """Return the log-probability, the entropy, the KL, the greedy action and many samples."""

    @jax.jit
    def run(p, q):
        own = spec(p)
        samples = own.sample(seed=KEY, sample_shape=4000)
        return own.log_prob(action), own.entropy(), own.kl_divergence(spec(q)), own.mode(), samples

    return jax.device_get(run(p, q))


def integral(function, low, high):
    return integrate.quad_vec(function, low, high, epsabs=1e-10)[0].sum()


def test_the_published_check_values():
    scores = summary(for_space(spaces.Discrete(3)), np.arange(3), np.arange(1.0, 4), np.zeros(3))
    close(np.hstack(scores[:3]), [-2.40761, -1.40761, -0.40761, 0.83240, 0.26622], 1e-5)
    for squash, expected in [(False, -1.73709), (True, -1.47527)]:
        spec = for_space(spaces.Box(-2, 2, ()), squash=squash)
        close(compiled(lambda x: spec(x).log_prob(1.0))(np.zeros(2)), expected, 1e-5)  # noqa: B023
    close(jax.jit(lambda: SquashedGaussian([0.0], [1.0]).entropy())(), 0.66980, 1e-5)


def test_multi_discrete():
    spec = for_space(spaces.MultiDiscrete([[3], [1], [2]], start=[[5], [0], [-1]]))
    p, q = np.random.default_rng(0).normal(size=(2, 6))
    ps, qs = ([special.softmax(x) for x in np.split(each, [3, 4])] for each in (p, q))
    log_prob, entropy, kl, mode, samples = summary(spec, np.array([[7], [0], [-1]]), p, q)
    entropies, kls = list(map(stats.entropy, ps)), list(map(stats.entropy, ps, qs))
    close([log_prob, entropy, kl], [np.log(ps[0][2] * ps[2][0]), sum(entropies), sum(kls)])
    parts = jax.jit(lambda: (spec(p).part_entropies(), spec(p).part_kl_divergences(spec(q))))()
    close(np.squeeze(parts), [entropies, kls])
    assert mode.tolist() == [[5 + ps[0].argmax()], [0], [ps[2].argmax() - 1]]
    close(np.bincount(samples[:, 0, 0] - 5) / 4000, ps[0], 0.03)


def test_temperature_masks_and_impossible_values():
    logits, mask = np.array([1, 2, -np.inf, 3]), np.array([True, True, True, False])

    def scores(logits, temperature):
        own = Categorical(logits, start=1, temperature=temperature, mask=mask)
        return own.log_prob(np.array([1, 2, 3, 4, 0, 5, 1.5])), own.entropy(), own.mode()

    log_probs, entropy, mode = jax.jit(scores)(logits, 0.5)
    close(log_probs, [*special.log_softmax([2, 4]), *[-np.inf] * 5])
    close([entropy, mode], [stats.entropy(special.softmax([2, 4])), 2])
    gradient = jax.jit(jax.grad(lambda *xs: scores(*xs)[0][0] + scores(*xs)[1], (0, 1)))
    assert np.isfinite(np.hstack(gradient(logits, 0.5))).all()
    greedy = compiled(lambda x: Categorical(x, temperature=0).sample(seed=KEY, sample_shape=9))
    kl = compiled(lambda x: Categorical(np.zeros(4)).kl_divergence(Categorical(x)))
    assert (greedy(logits) == 3).all() and kl(logits) == np.inf
    with pytest.raises(UsageError, match="forbids every choice"):
        Categorical(logits, mask=np.zeros(4, bool))


def test_bernoulli():
    p, q = stats.bernoulli(special.expit(P)), stats.bernoulli(special.expit(Q))
    log_prob, entropy, kl, mode, _ = summary(
        for_space(spaces.MultiBinary(4)), np.array([1, 1, 0, 0])
    )
    expected_kl = special.rel_entr(p.pmf([[0], [1]]), q.pmf([[0], [1]])).sum()
    close([log_prob, entropy, kl], [p.logpmf([1, 1, 0, 0]).sum(), p.entropy().sum(), expected_kl])
    assert mode.tolist() == [1, 0, 0, 1]


def test_the_rescaled_gaussian():
    p, q = (stats.norm(CENTER + HALF * x[:2], HALF * np.exp(x[2:])) for x in (P, Q))
    log_prob, entropy, kl, mode, samples = summary(for_space(BOX), np.array([3.0, 20]))
    expected_kl = integral(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -500, 500)
    close([log_prob, entropy, kl], [p.logpdf([3, 20]).sum(), p.entropy().sum(), expected_kl])
    close(mode, p.mean())
    assert stats.kstest(p.cdf(samples).ravel(), "uniform").pvalue > 0.01


def test_the_squashed_gaussian():
    spec, (p, q) = for_space(BOX, squash=True), (stats.norm(x[:2], np.exp(x[2:])) for x in (P, Q))

    def log_density(u):
        return p.logpdf(u) + 2 * np.log(np.cosh(u)) - np.log(HALF)

    log_prob, entropy, kl, mode, samples = summary(spec, CENTER + HALF * np.tanh([0.7, -2]))
    close(log_prob, log_density(np.array([0.7, -2])).sum())
    close(entropy, integral(lambda u: -p.pdf(u) * log_density(u), -20, 20))
    close(kl, integral(lambda u: p.pdf(u) * (p.logpdf(u) - q.logpdf(u)), -20, 20))
    close(mode, CENTER + HALF * np.tanh(P[:2]))
    assert (
        stats.kstest(p.cdf(np.arctanh((samples - CENTER) / HALF)).ravel(), "uniform").pvalue > 0.01
    )
    assert np.isnan(spec(P).kl_divergence(SquashedGaussian(Q[:2], 1.0)))


def test_the_squashed_entropy_holds_for_any_mean_and_deviation():
    mean, std = (x.ravel() for x in np.meshgrid([0, -0.4, 3, 30], np.exp([-20, -3, 0, 1, 2])))

    def slope(z):
        return stats.norm.pdf(z) * 2 * np.log(np.cosh(mean + std * z))

    expected = stats.norm(mean, std).entropy() - integrate.quad_vec(slope, -9, 9, epsabs=1e-9)[0]
    close(jax.jit(lambda: SquashedGaussian(mean, std, event_ndim=0).entropy())(), expected)


@pytest.mark.parametrize("family", [SquashedGaussian, TruncatedGaussian])
def test_a_bounded_density_integrates_to_one(family):
    density = jax.jit(family(0.3, 0.8, -1.0, 5.0, event_ndim=0).prob)
    close(integrate.quad(density, -1, 5)[0], 1)


def test_the_truncated_gaussian():
    def reference(x):
        loc, scale = 9 * x[:2], np.exp(x[2:])
        return stats.truncnorm((-1 - loc) / scale, (2 - loc) / scale, loc, scale)

    def spec(x):
        return TruncatedGaussian(9 * x[:2], jax.numpy.exp(x[2:]), -1, 2)

    p, q = reference(P), reference(Q)
    log_prob, entropy, kl, _, samples = summary(spec, np.array([[0, 1.5], [0, 2.1]]))
    close(log_prob, [p.logpdf([0, 1.5]).sum(), -np.inf])
    close(entropy, integral(lambda x: -p.pdf(x) * p.logpdf(x), -1, 2))
    close(kl, integral(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -1, 2))
    assert stats.kstest(p.cdf(samples).ravel(), "uniform").pvalue > 0.01


def test_the_dirichlet():
    p, q = np.log([2, 3, 4]), np.log([1.5, 0.5, 2])
    log_prob, entropy, _, mode, _ = summary(for_space(Simplex(3)), np.array([0.2, 0.3, 0.5]), p, q)
    reference = stats.dirichlet([2, 3, 4])
    close([log_prob, entropy], [reference.logpdf([0.2, 0.3, 0.5]), reference.entropy()])
    close(mode, reference.mean())
    p, q = stats.beta(*np.exp(P).reshape(2, 2).T), stats.beta(*np.exp(Q).reshape(2, 2).T)
    expected_kl = sum(
        integrate.quad(lambda x, i=i: (p.pdf(x) * (p.logpdf(x) - q.logpdf(x)))[i], 0, 1)[0]
        for i in (0, 1)
    )
    close(summary(for_space(Simplex((2, 2))), np.full((2, 2), 0.5))[2], expected_kl, 1e-5)


def test_the_point_mass():
    own = Deterministic(np.array([[1.0, 2], [3, 4]]))
    sample, log_prob = own.sample_and_log_prob(seed=KEY)
    close(sample, own.loc)
    close([log_prob, own.entropy(), own.log_prob([1, 2])], [[0, 0], [0, 0], [0, -np.inf]])
    close(own.kl_divergence(Deterministic(np.array([3.0, 4]))), [np.inf, 0])
    close(for_space(BOX, deterministic=True)(np.array([0.5, 99])).mode(), [0.5, 70])


def test_a_dicts_parts_take_their_parameters_in_the_spaces_order():
    spec = for_space(
        spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Tuple([spaces.Box(-1, 1)]))])
    )
    log_prob, entropy, _, mode, _ = summary(spec, {"a": (np.array([0.1]),), "z": 1})
    normal, choice = stats.norm(P[2], np.exp(P[3])), special.softmax(P[:2])
    close(log_prob, normal.logpdf(0.1) + np.log(choice[1]))
    close(entropy, normal.entropy() + stats.entropy(choice))
    assert mode == {"z": 0, "a": (P[2],)}
    assert spec.is_log_std.tolist() == [False, False, False, True]
    assert compiled(lambda x: spec(x, mask=np.array([0, 1, 0, 0])).mode())(P)["z"] == 1
