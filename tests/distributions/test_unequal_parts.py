"""A MultiCategorical whose parts differ widely in size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr
from scipy.stats import entropy

from jaxrl_hier import UsageError
from jaxrl_hier.distributions import Categorical, MultiCategorical

KEY = jax.random.key(0)


def blocks(x, sizes):
    return np.split(x, np.cumsum(sizes)[:-1], -1)


@pytest.mark.parametrize("sizes", [[[2, 300, 1], [40, 3, 290]], [2, 3], [4, 4]], ids=str)
def test_every_quantity_is_that_of_the_parts_taken_one_by_one(sizes):
    sizes, rng = np.array(sizes), np.random.default_rng(0)
    logits, other = rng.normal(size=(2, 3, sizes.sum())).astype(np.float32)
    mask = rng.random(logits.shape) < 0.6
    mask[0] = False  # as a terminal observation's may be

    def build(logits, mask):
        return MultiCategorical(logits, sizes, start=5, temperature=0.5, mask=mask)

    @jax.jit
    def measure(p, q):
        action = p.sample(seed=KEY)
        parts = p.part_entropies(), p.part_kl_divergences(q), p.mode(), action
        return p.choice_log_probs(), p.log_prob(action), parts

    def expected(logits):
        pairs = zip(blocks(logits, sizes), blocks(mask, sizes), strict=True)
        legal = [np.where(m | ~m.any(-1, keepdims=True), x, -np.inf) for x, m in pairs]
        return [log_softmax(x / 0.5, -1) for x in legal]

    built = jax.jit(jax.vmap(build))
    choices, log_prob, parts = measure(built(logits, mask), built(other, mask))
    assert all(x.shape == (3, *sizes.shape) for x in parts)
    entropies, kls, mode, action = (np.reshape(x, (3, -1)).T for x in parts)
    p, q = expected(logits), expected(other)
    np.testing.assert_allclose(choices, np.concatenate(p, -1), atol=1e-5)
    np.testing.assert_allclose(entropies, [entropy(np.exp(x), axis=-1) for x in p], atol=1e-5)
    np.testing.assert_allclose(
        kls, [rel_entr(np.exp(x), np.exp(y)).sum(-1) for x, y in zip(p, q, strict=True)], atol=1e-4
    )
    np.testing.assert_array_equal(mode, [5 + x.argmax(-1) for x in p])
    scores = sum(x[np.arange(3), a - 5] for x, a in zip(p, action, strict=True))
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(log_prob, scores, atol=1e-4)


def test_parts_in_different_groups_are_drawn_independently():
    logits = np.r_[0, 0, 0, 0, np.full(298, -np.inf)]
    draws = jax.jit(lambda: MultiCategorical(logits, [2, 300]).sample(seed=KEY, sample_shape=2000))
    np.testing.assert_allclose(np.bincount(draws() @ np.array([2, 1])) / 2000, 0.25, atol=0.04)


@pytest.mark.parametrize("sizes", [[2] * 50 + [5000], list(range(1, 400))], ids=["one", "many"])
def test_the_work_follows_the_number_of_logits_and_the_program_stays_short(sizes):
    def everything(logits):
        p = MultiCategorical(logits, sizes)
        return p.log_prob(p.sample(seed=KEY)), p.entropy(), p.kl_divergence(p), p.mode()

    program = jax.make_jaxpr(everything)(jnp.zeros(sum(sizes))).eqns
    assert max(v.aval.size for e in program for v in e.outvars) <= 1.5 * sum(sizes)
    assert len(program) < 2000


def test_a_single_choice_has_its_log_probabilities():
    p = Categorical(np.log([1.0, 5.0, 3.0]), mask=[1, 0, 1])
    np.testing.assert_allclose(np.exp(p.choice_log_probs()), [0.25, 0, 0.75], rtol=1e-6)


def test_other_sizes_are_refused():
    p = MultiCategorical(np.zeros(5), [2, 3])
    with pytest.raises(UsageError, match="parts of the same sizes"):
        p.kl_divergence(MultiCategorical(np.zeros(5), [3, 2]))
    with pytest.raises(UsageError, match=r"take a mask \[..., 5\]"):
        MultiCategorical(np.zeros(5), [2, 3], mask=np.ones(4))
