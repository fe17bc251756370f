"""A task's action mask, which has a flag for each value of each discrete entry."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl_hier import UsageError
from jaxrl_hier.distributions import for_space

FAMILY = for_space(spaces.Tuple([spaces.Box(-1, 1), spaces.MultiBinary(4), spaces.Discrete(3)]))
MASK = np.array([1, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1])  # The last bit has no legal value.


def test_it_fixes_bits_and_passes_over_floats():
    params = np.float32([0, 0, 5, -5, 0, 0, 9, 0, 0])
    dist = FAMILY(params, action_mask=MASK)
    _, bits, choices = dist.sample(seed=0, sample_shape=200)
    assert [set(x) for x in np.asarray(bits).T] == [{0}, {1}, {0, 1}, {0, 1}]
    assert set(choices.tolist()) == {1, 2} and dist.mode()[1][:2].tolist() == [0, 1]
    assert dist.entropy() == pytest.approx(np.log(2 * np.pi * np.e) / 2 + 3 * np.log(2))
    with pytest.raises(UsageError, match=r"action_mask \[\.\.\., 11\]"):
        FAMILY(params, action_mask=MASK[:9])


@pytest.mark.parametrize("mask", [MASK, 0 * MASK])
def test_forbidden_values_get_no_gradient_and_give_no_nan(mask):
    def loss(params):
        old, new = (FAMILY(x, action_mask=mask) for x in (np.ones(9, np.float32), params))
        return new.log_prob(old.mode()) + new.entropy() + old.kl_divergence(new)

    gradient = jax.jit(jax.grad(loss))(np.linspace(-1, 1, 9, dtype=np.float32))
    assert np.isfinite(gradient).all()
    assert np.flatnonzero(gradient == 0).tolist() == ([2, 3, 6] if mask.any() else [])
