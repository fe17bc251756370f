import chex
import jax
import numpy as np
import pytest
from latents import (
    KEY,
    LENGTHS,
    MASK,
    B,
    D,
    S,
    T,
    evaluate,
    evaluator,
    filtered,
    initial_params,
    kl,
    map_rows,
    normal,
    reached,
    spoil_padding,
    transition,
)
from one_program import compiled
from scipy import stats

from jaxrl_hier import UsageError
from jaxrl_hier.core._trees import index
from jaxrl_hier.networks import Head
from jaxrl_hier.world_model import (
    L2,
    Divergence,
    GlobalPrior,
    Latent,
    Likelihood,
    MeanMatching,
    Overshooting,
    Value,
    lambda_returns,
    total_loss,
)

INPUTS = filtered()
BATCH, PRIORS, POSTERIORS = INPUTS.batch, INPUTS.priors, INPUTS.posteriors
FEATURES = np.concatenate([POSTERIORS.sample, POSTERIORS.belief], -1)


def likelihood(**settings):
    return Likelihood(head=Head((3,), ()), target=lambda batch: batch.inputs["vector"], **settings)


def linear(*shape):
    kernel = normal(0, S + D, *shape or (1,))
    return kernel, {"params": {"loc": {"kernel": kernel, "bias": np.zeros_like(kernel[0])}}}


VALUE = Value(likelihood=Likelihood(head=Head((), ()), target=None), discount=0.8, lam=0.5)
REACH = [
    (Divergence(), {"priors", "posteriors"}),
    (GlobalPrior(), {"posteriors"}),
    (MeanMatching(), {"priors"}),
    (Overshooting(distance=3), {"posteriors"}),
    (likelihood(), {"params", "posteriors"}),
    (likelihood(stop_gradient=True), {"params"}),
    (likelihood(frozen=True), {"posteriors"}),
    (VALUE, {"params", "posteriors"}),
]


@pytest.mark.parametrize(("objective", "expected"), REACH)
def test_gradients_flow_where_they_should_and_padding_changes_nothing(objective, expected):
    params, run = initial_params(objective), evaluator(objective)
    clean = run(params, INPUTS)
    assert reached(clean[2]) == expected
    chex.assert_trees_all_close(run(params, spoil_padding(INPUTS)), clean, atol=1e-5)
    doubled = map_rows(lambda x: np.concatenate([x, x], 1), INPUTS)
    assert compiled(objective.loss)(params, doubled, KEY)[0] == pytest.approx(clean[0], rel=1e-5)


def test_the_divergence_is_summed_then_hinged_then_averaged():
    terms = kl(POSTERIORS, PRIORS)[MASK]
    assert terms.min() < 4 < terms.max()
    loss, metrics, _ = evaluate(Divergence(free_nats=4), INPUTS)
    assert loss == pytest.approx(np.maximum(terms - 4, 0).mean(), rel=1e-5)
    assert metrics["kl"] == pytest.approx(terms.mean(), rel=1e-5)


def test_the_small_objectives_follow_their_formulas():
    objectives = {"a": GlobalPrior(), "b": MeanMatching(), "c": L2(), "off": None}
    total, metrics = compiled(total_loss)(
        {}, INPUTS, KEY, objectives, {"a": 2, "b": 3, "c": 5, "off": 0}
    )
    expected = {
        "a": kl(POSTERIORS, Latent(0, 1, 0, 0))[MASK].mean(),
        "b": ((PRIORS.mean - POSTERIORS.mean) ** 2).sum(-1)[MASK].mean(),
        "c": ((FEATURES @ normal(5, S + D) - BATCH.reward) ** 2)[MASK & ~BATCH.first].mean(),
    }
    assert metrics == pytest.approx(expected, rel=1e-5)
    assert total == pytest.approx(np.dot([2, 3, 5], list(expected.values())), rel=1e-5)
    with pytest.raises(UsageError, match=r"no objective of\. Did you mean off"):
        compiled(total_loss)({}, INPUTS, KEY, objectives, {"of": 1})


@pytest.mark.parametrize("skip_first", [False, True])
def test_a_likelihood_sums_over_the_target(skip_first):
    kernel, params = linear(3)
    scores = stats.norm.logpdf(BATCH.inputs["vector"], FEATURES @ kernel).sum(-1)
    loss, _, _ = evaluate(likelihood(skip_first=skip_first), INPUTS, params)
    assert loss == pytest.approx(-scores[MASK & ~(BATCH.first & skip_first)].mean(), rel=1e-5)


@pytest.mark.parametrize("distance", [3, T])
def test_overshooting_equals_a_plain_loop(distance):
    terms = []
    for b in range(B):
        for u in range(-1, LENGTHS[b] - 1):
            state = jax.tree.map(lambda x: x * (u >= 0), index(POSTERIORS, (u, b)))  # noqa: B023
            for d in range(1, min(distance, LENGTHS[b] - 1 - u) + 1):
                state = transition(state, BATCH.action[u + d, b], 0)
                terms += [kl(index(POSTERIORS, (u + d, b)), state)] * (d >= 2)
    assert len(terms) == {3: 9 + 5, T: 15 + 6}[distance]
    loss, metrics, _ = evaluate(Overshooting(distance=distance, free_nats=20), INPUTS)
    assert loss == pytest.approx(np.maximum(np.array(terms) - 20, 0).mean(), rel=1e-5)
    assert metrics["kl"] == pytest.approx(np.mean(terms), rel=1e-5)


@pytest.mark.parametrize("stop", [True, False])
def test_overshooting_spares_its_targets_and_never_its_starts(stop):
    gradient = evaluate(Overshooting(distance=2, stop_gradient=stop), INPUTS)[2]["posteriors"].mean
    assert gradient[0, 0].all()  # a start, and no target
    assert gradient[-1, 0].any() != stop  # a target, and no start


def test_overshooting_samples_each_imagined_step():
    def drift(state, action, noise):
        return Latent(state.sample, 1 + 0 * noise, state.sample + noise, state.belief)

    still = map_rows(lambda x: np.repeat(0 * x, 200, 1), INPUTS)
    still = still._replace(
        batch=still.batch._replace(mask=np.ones((T, 200 * B), bool)),
        posteriors=still.posteriors._replace(std=still.posteriors.std + 1),
        transition=drift,
    )
    assert evaluate(Overshooting(distance=2), still)[1]["kl"] == pytest.approx(S / 2, rel=0.05)


@pytest.mark.parametrize("distance", [1, T + 1])
def test_overshooting_must_fit_the_chunk(distance):
    with pytest.raises(UsageError, match="distance must be from 2 to the chunk_length of 6"):
        Overshooting(distance=distance).loss((), INPUTS, KEY)


def test_lambda_returns_stop_at_an_end_and_bootstrap_at_a_cut():
    rewards, values = (
        np.float32([[9, 9], [1, 1], [2, 2], [9, 9]]),
        np.float32([[5] * 2, [6] * 2, [8] * 2, [9] * 2]),
    )
    continues, mask = np.ones((4, 2), np.float32), np.arange(4)[:, None] < [3, 3]
    continues[2, 1] = 0
    returns = lambda_returns(rewards, continues, values, mask, discount=0.5, lam=0.25)
    second = np.array([2 + 0.5 * 8, 2])
    np.testing.assert_allclose(returns[:3], [1 + 0.5 * (0.75 * 6 + 0.25 * second), second, [8, 8]])


def test_the_value_head_undoes_the_centring_of_rewards():
    kernel, params = linear()
    predicted, errors = (FEATURES @ kernel)[..., 0], []
    value = (predicted + 2) / 0.2
    for b in range(B):
        target = value[LENGTHS[b] - 1, b]
        for t in reversed(range(1, LENGTHS[b])):
            target = (
                BATCH.reward[t, b] + 2 + 0.8 * BATCH.continues[t, b] * (value[t, b] + target) / 2
            )
            errors.append(0.2 * (target - value[t - 1, b]))
    _, metrics, _ = evaluate(
        VALUE, INPUTS._replace(batch=BATCH._replace(reward_offset=2.0)), params
    )
    assert metrics["mse"] == pytest.approx(np.mean(np.square(errors)), rel=1e-4)
