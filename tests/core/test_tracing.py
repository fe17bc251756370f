"""Outside `jit`, a loop is compiled once, and still sees every change in what it reads."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_hier.actor_critic import gae
from jaxrl_hier.core._axes import if_any
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.planning import limit_rate, shortest_paths
from jaxrl_hier.replay import ReplayBuffer
from jaxrl_hier.world_model import imagine_policy

KEY, ONES = jax.random.PRNGKey(0), jnp.ones((3, 2))


def power(factor, through=lambda x: x):
    return scan(lambda x, _: (x * through(factor), None), 1.0, None, length=3)[0]


def test_a_loop_sees_new_numbers_and_arrays_that_changed_in_place():
    assert [power(x) for x in (2.0, 3.0, jnp.float32(4), jnp.float32(5))] == [8, 27, 64, 125]
    factor = np.array(2.0)
    assert power(factor) == 8
    factor += 1
    assert power(factor) == 27


def test_loops_of_equal_values_keep_their_own_derivatives():
    def with_slope(slope):
        through = jax.custom_jvp(lambda x: x)
        through.defjvps(lambda tangent, *_: slope * tangent)
        return through

    assert [jax.grad(power)(2.0, with_slope(x)) for x in (1, 10)] == [12, 120]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: gae(x, x, x, discount=0.9, lam=0.9),
        lambda x: scan(lambda c, y: (if_any(y > 1, lambda: c + y, c), None), x[0], x),
        lambda x: ReplayBuffer(x, 0, jnp.array(3)).sample(KEY, jnp.array(2)),
        lambda x: limit_rate(x, x[0], 0.1),
        lambda x: shortest_paths(jnp.int32(ONES), x, 0),
        lambda x: imagine_policy(KEY, lambda s, a, _: (s * x, a, 1), lambda s, _: s, x, horizon=2),
    ],
)
def test_a_second_call_compiles_nothing(call, caplog):
    other = 2 * ONES
    call(ONES)
    with jax.log_compiles():
        call(other)
    assert "Compiling" not in caplog.text
