import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from latents import KEY, MASK, B, T, evaluate, filtered, kl, reached, spoil_padding, transition
from one_program import compiled

from jaxrl_hier.core._trees import index
from jaxrl_hier.world_model import (
    EmbeddingL2,
    LatentPrior,
    augment,
    bootstrap_loss,
    draw_offsets,
    kl_loss,
)

INPUTS = filtered()


@pytest.mark.parametrize("marginal", [True, False])
def test_the_latent_prior_equals_a_plain_loop_over_each_states_own_successors(marginal):
    actions = compiled(INPUTS.random_actions)(jax.random.split(KEY)[0], (4, T, B))
    terms = []
    for t, b in np.argwhere(MASK):
        state = index(INPUTS.posteriors, (t, b))
        successors = [transition(state, action, 0) for action in actions[:, t, b]]
        gap = np.mean([x.sample for x in successors], 0) - state.sample
        terms.append(gap @ gap if marginal else np.mean([kl(state, x) for x in successors]))
    inputs = spoil_padding(INPUTS._replace(transition=lambda s, a, noise: transition(s, a, 0)))
    loss, _, gradients = evaluate(LatentPrior(marginal=marginal, draws=4), inputs, ())
    assert loss == pytest.approx(np.mean(terms), 1e-4)
    chex.assert_tree_all_finite(gradients)
    assert reached(gradients) == {"posteriors"}
    assert not gradients["posteriors"].sample.any()  # it is only the target, and that is stopped


def test_the_embeddings_norm():
    loss, _, gradients = evaluate(EmbeddingL2(), spoil_padding(INPUTS), ())
    assert loss == pytest.approx(np.mean([x @ x for x in INPUTS.embeddings[MASK]]), 1e-5)
    assert reached(gradients) == {"embeddings"} and not gradients["embeddings"][~MASK].any()


@pytest.mark.parametrize("kind", ["translate", "shift", "edge"])
def test_an_augmentation_equals_a_plain_loop(kind):
    frames = np.random.default_rng(0).integers(1, 256, (25, 7, 9, 2), np.uint8)
    offsets = np.array(list(np.ndindex(5, 5)))
    moved = jax.jit(lambda: augment(frames, offsets, kind=kind, pad=2))()
    for frame, (x, y), got in zip(frames, offsets, np.asarray(moved), strict=True):
        expected = np.zeros_like(frame)
        expected[y : y + 3, x : x + 5] = frame[2:-2, 2:-2]
        if kind == "shift":
            rows, columns = [1, 0, *range(7), 6, 5], [1, 0, *range(9), 8, 7]
            expected = frame[rows[y : y + 7]][:, columns[x : x + 9]]
        if kind == "edge":
            rows, columns = np.arange(7) + y - 2, np.arange(9) + x - 2
            expected = frame[rows.clip(0, 6)][:, columns.clip(0, 8)]
        np.testing.assert_array_equal(got, expected)


def test_offsets_reach_both_ends_and_may_hold_for_a_chunk():
    each, once = (compiled(draw_offsets)(KEY, (9, 40), per_frame=x) for x in (True, False))
    assert set(each.ravel()) == set(range(7)) and np.ptp(each, axis=0).all()
    assert not np.ptp(once, axis=0).any() and np.ptp(once, axis=1).all()


def test_each_member_draws_its_own_sequences_for_all_inputs_and_keeps_views_together():
    names = jnp.broadcast_to(jnp.arange(8.0), (T, 8))
    batch = jax.tree.map(lambda _: names, INPUTS.batch)._replace(reward_offset=0.0)

    def member_loss(own, batch, embeddings, key):
        drawn = batch.reward[0]
        agree = (batch.action == embeddings).all() & (drawn[4:] == drawn[:4] + 4).all()
        return own, {"agree": agree, "distinct": (drawn[:4, None] == names[0]).any(0).sum()}

    loss, metrics = jax.jit(
        lambda: bootstrap_loss(KEY, member_loss, jnp.arange(500.0), batch, names, views=2)
    )()
    assert (loss, metrics["agree"]) == (pytest.approx(249.5), pytest.approx(1))
    assert metrics["distinct"] == pytest.approx(4 * (1 - 0.75**4), abs=0.1)


def test_free_nats_apply_to_each_member_before_the_mean():
    unit = jax.tree.map(lambda x: np.ones_like(x[:1, :1, :1]), INPUTS.posteriors)

    def member_loss(gap, batch, embeddings, key):
        return kl_loss(unit._replace(mean=unit.mean + gap), unit, MASK[:1, :1], free_nats=5)[0], {}

    loss, _ = compiled(bootstrap_loss)(
        KEY, member_loss, np.float32([0, 4]), INPUTS.batch, INPUTS.embeddings
    )
    assert loss == pytest.approx((0 + (8 - 5)) / 2)


@pytest.mark.parametrize("balance", [0.5, 0.8])
def test_kl_balancing_shares_out_the_gradient_and_keeps_the_value(balance):
    """Between unit Gaussians whose means are 3 apart, the KL is 4.5 and its slope 3."""
    one = jnp.ones((1, 1, 1))

    def loss(means):
        q, p = (
            index(INPUTS.priors, (slice(1),) * 3)._replace(mean=x * one, std=one) for x in means
        )
        return kl_loss(q, p, one[..., 0] > 0, free_nats=1, balance=balance)[0]

    value, slopes = jax.device_get(jax.jit(jax.value_and_grad(loss))((3.0, 0.0)))
    assert (value, *slopes) == pytest.approx((3.5, 6 * (1 - balance), -6 * balance))
