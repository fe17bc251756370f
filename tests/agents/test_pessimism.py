"""An imagined step pays for the ensemble's disagreement, but never without limit."""

import types

import jax
import jax.numpy as jnp
import pytest

from jaxrl_hier.agents import ValuePlanConfig
from jaxrl_hier.agents._value_plan.imagination import Imagination, ValuePlanPolicy


def imagined(spreads, **settings):
    """Each step pays 1, and has the spread that the features hold. It then doubles them."""

    def step_with_spread(params, features, action, bias):
        return 2 * features, jnp.ones(3), jnp.ones(3), features[:, 0]

    model, actions = (types.SimpleNamespace(step_with_spread=step_with_spread, choices=()),) * 2
    config = ValuePlanConfig(**settings)
    imagination = Imagination(config, model, actions, lambda *_: jnp.zeros((3, 1)), False)
    policy = ValuePlanPolicy(None, (), None, None, most_spread=jnp.float32(0.5))
    return imagination.transitions(policy, jnp.array(spreads)[:, None], jax.random.PRNGKey(0), 3, 0)


def test_the_cost_of_disagreement_begins_at_the_limit_and_is_bounded():
    steps = imagined([0.25, 1.5, 1e6], pessimism=2.0)
    assert steps.reward.tolist() == pytest.approx([1, 1 - 2 * 2, 1 - 2 * 5])


def test_an_automatic_return_goes_on_while_the_state_stays_near():
    steps = imagined([0.0, -0.25, -2.0], n_step="auto", discount=1.0)
    assert steps.reward.tolist() == pytest.approx([5, 3, 1])


def test_a_return_ends_with_the_first_step_that_leaves_the_support():
    steps = imagined([0.1, 0.3, 0.6], pessimism=0.0, n_step=3, discount=0.5)
    assert steps.reward.tolist() == pytest.approx([1.75, 1.5, 1])
    assert steps.next_obs[:, 0].tolist() == pytest.approx([0.8, 1.2, 1.2])
