import collections

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from one_program import compiled
from scipy import stats

from jaxrl_hier.replay import ReplayBuffer, SegmentBuffer

add, add_step = compiled(ReplayBuffer.add), compiled(SegmentBuffer.add)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), max_size=8))
def test_a_ring_holds_what_a_deque_would(keeps):
    ring, queue = ReplayBuffer.init(0, capacity=5), collections.deque(maxlen=5)
    for i, keep in enumerate(keeps):
        items = 1 + 3 * i + np.arange(3)
        ring = add(ring, items, np.array(keep))
        queue.extend(items[list(keep)])
    assert sorted(ring.items[: ring.size].tolist()) == list(queue)


def test_samples_are_uniform_over_the_filled_part():
    ring = ReplayBuffer.init({"x": 0}, capacity=100).add({"x": jnp.arange(1, 8)})
    counts = np.bincount(compiled(ReplayBuffer.sample)(ring, jax.random.key(0), 7000)["x"])
    assert counts[0] == 0 and len(counts) == 8
    assert stats.chisquare(counts[1:]).pvalue > 0.01


def test_an_insert_does_not_copy_the_buffer():
    ring = jax.eval_shape(lambda: ReplayBuffer.init(jnp.zeros(8), capacity=1_000_000))
    compiled = jax.jit(ReplayBuffer.add, donate_argnums=0).lower(ring, jnp.ones((10, 8))).compile()
    memory = compiled.memory_analysis()
    assert memory.alias_size_in_bytes >= 32_000_000
    assert memory.temp_size_in_bytes < 10_000


def test_a_short_segment_is_masked_and_holds_nothing_of_the_one_before():
    buffer = SegmentBuffer.init(0, 0, length=3, num_envs=1, capacity=4)
    for value, (slot, last) in enumerate([(0, 0), (1, 0), (2, 1), (0, 0), (1, 1), (0, 0)], 1):
        row = (value, 10 * value, slot, bool(last))
        buffer = add_step(buffer, *(np.array([x]) for x in row))
    steps, mask, ending = compiled(SegmentBuffer.sample)(buffer, jax.random.key(0), 20)
    found = {
        (*s.tolist(), *m.tolist(), int(e)) for s, m, e in zip(steps.T, mask.T, ending, strict=True)
    }
    assert found == {(1, 2, 3, True, True, True, 30), (4, 5, 0, True, True, False, 50)}
