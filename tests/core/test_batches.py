import math

import jax
import numpy as np
import optax
import pytest
import scipy.stats
from gymnasium import spaces
from one_program import compiled

from jaxrl_hier.core._axes import any_over_batch
from jaxrl_hier.core._batches import in_pieces, scan_prefetched
from jaxrl_hier.core._descent import fit_epochs, shuffled_indices
from jaxrl_hier.core._observations import Normalizer


@pytest.mark.parametrize("flags", [[[0, 0], [0, 0]], [[0, 0], [0, 1]]])
def test_under_vmap_a_branch_runs_only_if_some_copy_needs_it(flags):
    calls = []

    def branch(flag):
        jax.lax.cond(
            any_over_batch(flag), lambda: jax.debug.callback(calls.append, 1), lambda: None
        )
        return flag

    jax.block_until_ready(jax.vmap(jax.vmap(branch))(np.array(flags, bool)))
    jax.effects_barrier()
    assert len(calls) == np.max(flags)


@pytest.mark.parametrize("most", [0, 1, 2, 7, 256])
def test_pieces_keep_the_order_and_are_few_for_any_count(most):
    for count in [*range(1, 60), 409, 2 * 409, 4099]:
        stacks = in_pieces(np.arange(count), most)
        assert np.concatenate(stacks, None).tolist() == list(range(count))
        assert all(0 < stack.shape[1] <= max(most, 1) for stack in stacks)
        assert sum(map(len, stacks)) <= 4 * math.ceil(count / max(most, 1))
        assert min(count, most) <= 1 or stacks[0].shape[1] > 1


@pytest.mark.parametrize(
    ("count", "shapes"),
    [(512, [(2, 256)]), (400, [(2, 200)]), (13, [(1, 13)]), (409, [(1, 205), (1, 204)])],
)
def test_pieces_are_equal_where_the_count_divides_well(count, shapes):
    assert [stack.shape for stack in in_pieces(np.arange(count), 256)] == shapes


@pytest.mark.parametrize("chunk_size", [2, 5, 13])
def test_unequal_chunks_give_the_gradient_and_metrics_of_the_whole_batch(chunk_size):
    values, optimizer = np.arange(13.0) ** 2, optax.sgd(1.0)

    def loss(weight, _, chunk):
        assert len(chunk) <= chunk_size
        return (weight * chunk).mean(), {"value": chunk.mean()}

    sizes = {"epochs": 2, "batch_size": 13, "chunk_size": chunk_size}
    key = jax.random.key(0)
    weight, _, metrics = fit_epochs(loss, 0.0, optimizer.init(0.0), optimizer, key, values, **sizes)
    np.testing.assert_allclose([weight, metrics["value"]], [-2 * 50, 50], rtol=1e-6)


def test_a_prime_number_of_prefetched_steps_equals_a_plain_loop():
    def step(total, drawn):
        return total / 2 + drawn, {"drawn": drawn}

    total, metrics = scan_prefetched(step, 0.0, lambda key: key**2, np.arange(13.0)[:, None], 5)
    expected = sum(i**2 / 2 ** (12 - i) for i in range(13))
    np.testing.assert_allclose([total, metrics["drawn"]], [expected, 50], rtol=1e-6)


def test_the_normalizer_counts_a_prime_number_of_observations_once_each(monkeypatch):
    monkeypatch.setattr("jaxrl_hier.core._observations._VALUES_AT_ONCE", 5)
    normalizer, obs = Normalizer(spaces.Box(0, 200, (1,))), np.arange(13.0)[:, None] ** 2
    stats = normalizer.update_in_pieces(normalizer.init(), obs)["vector"]
    np.testing.assert_allclose(np.hstack(stats), [13, 50, obs.var()], rtol=1e-6)


@pytest.mark.parametrize("count", [1, 1023, 1024, 1025, 2**16, 2**16 + 1])
def test_a_shuffle_holds_each_index_once_and_keeps_no_trace_of_their_order(count):
    order = compiled(shuffled_indices)(jax.random.key(0), count)
    np.testing.assert_array_equal(np.sort(order), np.arange(count))
    # In a uniform shuffle, the correlation of place and index has a variance of 1 / (count - 1).
    assert count == 1 or abs(np.corrcoef(order, np.arange(count))[0, 1]) < 4 / np.sqrt(count - 1)


def test_every_index_is_as_likely_to_land_in_the_first_minibatch():
    keys = jax.random.split(jax.random.key(0), 400)
    first = compiled(jax.vmap(lambda key: shuffled_indices(key, 2048)[:256]))(keys)
    assert scipy.stats.chisquare(np.bincount(first.ravel(), minlength=2048)).pvalue > 0.01
