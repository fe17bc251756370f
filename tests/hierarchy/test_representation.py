import jax
import jax.numpy as jnp
import numpy as np
import pytest
from one_program import compiled
from scipy import special, stats

from jaxrl_hier.hierarchy import (
    EmbeddingBank,
    draw_offsets,
    embed_segments,
    huber_distance,
    representation_loss,
    zero_entries,
)

T, B, S, A, D = 4, 7, 5, 3, 2
RNG = np.random.default_rng(0)
PREDICTED, REACHED, OLDER = RNG.normal(size=(3, B, D)) / 3


def distance(gap):
    return 2 * special.huber(0.1, gap).sum() / 0.1


def test_check_values_of_the_distance():
    np.testing.assert_allclose(huber_distance(jnp.array([[0.05], [-1]])), [0.025, 1.9], rtol=1e-6)


@pytest.mark.parametrize(("length", "discount"), [(10, 0.99), (3, 0.5), (1, 0.5)])
def test_offsets_are_geometric_with_the_rest_on_the_last_valid_step(length, discount):
    mask = np.tile(np.arange(10)[:, None] < length, 20_000)
    counts = np.bincount(compiled(draw_offsets)(jax.random.key(0), mask, discount=discount))
    chances = [(1 - discount) * discount**i for i in range(length - 1)] + [discount ** (length - 1)]
    assert counts[0] == 0 and len(counts) == length + 1
    for count, chance in zip(counts[1:], chances, strict=True):
        assert stats.binomtest(count, 20_000, chance).pvalue > 1e-3


def test_the_bank_keeps_the_latest():
    bank = EmbeddingBank.init(5, 1).push(jnp.array([[1.0], [2.0]]))
    assert bank.filled.tolist() == [True, True, False, False, False]
    bank = bank.push(jnp.array([[3.0], [4.0]])).push(jnp.array([[5.0], [6.0]]))
    assert bank.embeddings[:, 0].tolist() == [5, 6, 3, 4, 1] and bank.filled.all()


def test_the_loss_its_gradients_and_its_monitor_equal_a_plain_loop():
    seen = np.vstack([REACHED, OLDER])  # the other 16 slots are unfilled, and must not count
    log_means = [np.log(np.mean([np.exp(-distance(p - m)) for m in seen])) for p in PREDICTED]

    def plain(p, e):
        pull = [distance(p[i] - e[i]) for i in range(B)]
        push = [np.exp(-distance(p[i] - e[i - 1]) - log_means[i]) for i in range(1, B)]
        return np.mean(pull) + np.mean(push)

    bank = EmbeddingBank.init(30, D).push(OLDER)
    (loss, (_, metrics)), grads = compiled(
        jax.value_and_grad(representation_loss, (0, 1), has_aux=True)
    )(PREDICTED, REACHED, bank)
    assert loss == pytest.approx(plain(PREDICTED, REACHED), rel=1e-5)
    monitor = [-distance(p - e) - m for p, e, m in zip(PREDICTED, REACHED, log_means, strict=True)]
    assert metrics["log_prob"] == pytest.approx(np.mean(monitor) / 2, abs=1e-5)
    point = np.stack([PREDICTED, REACHED])
    for nudge in 1e-6 * np.eye(point.size).reshape(-1, *point.shape):
        slope = (plain(*(point + nudge)) - plain(*(point - nudge))) / 2e-6
        assert np.sum(np.stack(grads) * nudge) / 1e-6 == pytest.approx(slope, abs=1e-4)


def test_total_collapse_scores_1_and_its_monitor_0():
    same = jnp.full((B, D), 3.0)
    loss, (_, metrics) = compiled(representation_loss)(same, same, EmbeddingBank.init(1024, D))
    assert (loss, metrics["log_prob"]) == pytest.approx((1, 0), abs=1e-6)


def test_the_prediction_reads_every_action_and_the_outcome_is_k_steps_on():
    states, actions = RNG.normal(size=(T + 1, B, S)), RNG.normal(size=(T, B, A))
    f, psi, offsets = RNG.normal(size=(S, D)), RNG.normal(size=(T * A + S, D)), 1 + np.arange(B) % T
    predicted, reached = compiled(embed_segments)(
        lambda x: x @ f, lambda x: x @ psi, states, actions, offsets
    )
    for i, k in enumerate(offsets):
        expected = states[0, i] @ f + np.append(actions[:, i], states[0, i]) @ psi
        np.testing.assert_allclose(predicted[i], expected, atol=1e-4)
        np.testing.assert_allclose(reached[i], states[k, i] @ f, atol=1e-4)


def test_masks_count_from_either_end():
    assert zero_entries(jnp.ones((2, 4)), [0, -1]).tolist() == [[0, 1, 1, 0]] * 2
