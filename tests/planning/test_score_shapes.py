"""A wrong shape is refused with the argument's name, the expected shape and the given one."""

import jax
import numpy as np
import pytest

from jaxrl_hier import UsageError
from jaxrl_hier.planning import discounted_return, model_score

ONE = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("outputs", "value", "message"),
    [
        ((0.0, ONE, 1.0), 0.0, r"step_fn's reward must be a scalar, of shape \[\], got \[1\]"),
        ((0.0, 1.0, ONE), 0.0, r"step_fn's continues must be a scalar.* got \[1\]"),
        ((ONE, 1.0, 1.0), 0.0, r"step_fn's state must keep its shape \[\], got \[1\]"),
        ((0.0, 1.0, 1.0), ONE, r"value_fn's value must be a scalar.* got \[1\]"),
    ],
)
def test_a_model_s_outputs(outputs, value, message):
    score = model_score(lambda *_: outputs, 0.0, value_fn=lambda _: value)
    with pytest.raises(UsageError, match=message):
        jax.eval_shape(score, jax.random.key(0), np.zeros((5, 4, 2)))


def test_continues_of_each_step_do_not_pass_for_those_of_each_member():
    with pytest.raises(UsageError, match=r"continues must be .* shape \[4, 4\], got \[4\]"):
        discounted_return(np.ones((4, 4)), np.ones(4))
