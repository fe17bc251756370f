"""CEM over several discrete entries, over mixed actions, and under masks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from one_program import compiled

from jaxrl_hier import UsageError
from jaxrl_hier.distributions._codes import best_codes, likely_mask
from jaxrl_hier.planning import CEMState, cem

KEY = jax.random.PRNGKey(0)
UNIT = {"low": [-1.0], "high": [1.0]}
FORMS = ["categorical", "scores"]


def plan(score_fn, **settings):
    settings = {"horizon": 2, "candidates": 128, "elites": 12, "iterations": 5} | settings
    return compiled(lambda key: cem(key, score_fn, trace=True, **settings))(KEY)


def paying(*gains):
    return lambda key, plans: (plans * np.array(gains)).sum((1, 2))


@pytest.mark.parametrize("form", FORMS)
def test_a_mixed_plan_has_the_best_legal_choices_and_no_candidate_is_illegal(form):
    """The warm start, its kept elites and the extra candidate all begin with illegal choices."""
    greedy = np.tile([0.0, 0, 0, 1, 0, 1], (2, 1))
    best, info = plan(
        lambda key, x: paying(0, 0, 1, 2, 0, 1)(key, x) - ((x[..., 0] - 0.5) ** 2).sum(1),
        **UNIT,
        num_actions=(3, 2),
        mask=[1, 1, 0, 1, 0],
        state=CEMState(greedy, np.stack([greedy] * 3), np.array(True)),
        kept_elites=3,
        extra_candidates=greedy[None],
        discrete=form,
    )
    np.testing.assert_array_equal(best[:, 1:], [[0, 1, 0, 1, 0], [0, 0, 1, 0, 1]])
    np.testing.assert_allclose(best[:, 0], 0.5, atol=0.1)
    tried = np.concatenate([*info.trace.candidates, info.elites])
    assert not tried[:, 0, [3, 5]].any() and np.isin(tried[..., 1:], [0, 1]).all()
    assert (tried[..., 1:4].sum(-1) == 1).all() and (tried[..., 4:].sum(-1) == 1).all()


@pytest.mark.parametrize("form", FORMS)
def test_each_step_may_have_a_mask_and_one_that_allows_nothing_is_ignored(form):
    mask = np.array([[1, 0, 0], [1, 1, 0], [0, 0, 0]])
    best, info = plan(paying(0, 1, 2), horizon=3, num_actions=3, mask=mask, discrete=form)
    np.testing.assert_array_equal(best, np.eye(3))
    assert info.score == 3


@pytest.mark.parametrize("iterations", [0, 1])
def test_a_first_mean_that_is_all_on_an_illegal_choice_leaves_the_others_open(iterations):
    start = {"initial_mean": [0, 0, 1], "mask": [1, 1, 0], "iterations": iterations}
    best, _ = plan(paying(0, 1, 2), horizon=1, num_actions=3, **start)
    np.testing.assert_array_equal(best, np.eye(3)[[iterations]])


def test_the_amount_comes_from_the_elites_that_made_the_plans_choice():
    elites = np.array([[[0.6, 1, 0]], [[0.8, 1, 0]], [[-1, 0, 1]]])
    only = {"candidates": 0, "elites": 3, "iterations": 1, "extra_candidates": elites}
    best, _ = plan(paying(0, 0, 0), horizon=1, **UNIT, num_actions=2, **only)
    np.testing.assert_allclose(best, [[0.7, 1, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    ("domain", "named"),
    [
        ({**UNIT, "mask": [True]}, "needs num_actions"),
        ({**UNIT, "num_actions": (2, 3), "mask": np.ones(6)}, r"mask must be \[5\] or \[2, 5\]"),
        ({"num_actions": (2, 0)}, "num_actions must be 1 or more"),
        ({"low": [0.0], "num_actions": 2}, "low and high"),
    ],
)
def test_a_domain_that_cannot_work_is_refused_by_name(domain, named):
    with pytest.raises(UsageError, match=named):
        plan(paying(0), **domain)


SIZES = (2, 90, 1, 3, 2)
_best_codes = jax.jit(lambda scores, mask: best_codes(scores, SIZES, mask))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**31))
def test_the_best_legal_codes_are_those_of_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    scores, mask = rng.choice([-np.inf, 0, 1, 2], sum(SIZES)), rng.random(sum(SIZES)) < 0.4
    expected = np.zeros(sum(SIZES))
    for block in np.split(np.arange(sum(SIZES)), np.cumsum(SIZES)[:-1]):
        expected[max([i for i in block if mask[i]] or block, key=scores.__getitem__)] = 1
    np.testing.assert_array_equal(_best_codes(scores, mask), expected)


def test_a_predicted_value_is_legal_if_half_as_likely_as_its_entrys_likeliest():
    predicted = jnp.array([0.9, 0.5, 0.4, 0.3, 0.2, 0.1, -0.1, -0.3])
    mask = jax.jit(lambda x: likely_mask(x, (3, 3, 2)))(predicted)
    np.testing.assert_array_equal(mask, [1, 1, 0, 1, 1, 0, 1, 1])
