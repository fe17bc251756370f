"""An imagined step pays for the ensemble's disagreement, but never without limit."""

import types

import jax
import jax.numpy as jnp
import pytest

from jaxrl_hier.agents import ValuePlanConfig
from jaxrl_hier.agents._value_plan.imagination import Imagination, ValuePlanPolicy


def test_the_cost_of_disagreement_begins_at_the_limit_and_is_bounded():
    def step_with_spread(params, features, action, bias):
        return features, jnp.ones(3), jnp.ones(3), features[:, 0]

    model, actions = (types.SimpleNamespace(step_with_spread=step_with_spread, choices=()),) * 2
    config = ValuePlanConfig(pessimism=2.0)
    imagination = Imagination(config, model, actions, lambda *_: jnp.zeros((3, 1)), False)
    policy = ValuePlanPolicy(None, (), None, None, most_spread=jnp.float32(0.5))
    spreads = jnp.array([[0.25], [1.5], [1e6]])
    steps = imagination.windows(policy, spreads, jax.random.PRNGKey(0), 3)
    assert steps.reward[0].tolist() == pytest.approx([1, 1 - 2 * 2, 1 - 2 * 5])
