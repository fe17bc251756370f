import chex
import jax
import numpy as np
import pytest
from latents import (
    KEY,
    LENGTHS,
    MASK,
    A,
    B,
    D,
    E,
    S,
    T,
    evaluate,
    filtered,
    normal,
    reached,
    spoil_padding,
    transition,
)
from one_program import compiled
from scipy.special import logsumexp

from jaxrl_hier import UsageError
from jaxrl_hier.core._trees import index
from jaxrl_hier.world_model import CPC, Inverse, cpc_negatives, cpc_penalty, info_nce
from jaxrl_hier.world_model._contrastive import draw_rows

K, N = 2, 3
INPUTS = filtered()
BATCH, STATES, EMBEDDINGS = INPUTS.batch, INPUTS.posteriors, INPUTS.embeddings
FEATURES = np.concatenate([STATES.sample, STATES.belief], -1)
ANCHORS = [(t, b, k) for t, b, k in np.ndindex(T - K, B, K) if t + k + 1 < LENGTHS[b]]


def noiseless(state, action, noise):
    return transition(state, action, 0 * noise)


def perceptron(params, x):
    *hidden, last = params["params"].values()
    for layer in hidden:
        x = np.maximum(x @ layer["kernel"] + layer["bias"], 0)
    return x @ last["kernel"] + last["bias"]


def started(objective):
    shapes = jax.eval_shape(lambda: objective.init(KEY, INPUTS))
    return jax.tree.map(lambda x: 0.4 * normal(x.size, *x.shape), shapes)


def checked(objective, params, expected):
    """Check the loss, and that NaN in the padding changes neither it nor its gradients."""
    inputs = spoil_padding(INPUTS._replace(transition=noiseless))
    loss, metrics, gradients = evaluate(objective, inputs, params)
    assert loss == pytest.approx(expected, 1e-4)
    chex.assert_tree_all_finite(gradients)
    assert reached(gradients) == {"params", "embeddings", "posteriors"}
    assert not gradients["embeddings"][~MASK].any()
    return metrics


def test_equal_scores_give_log_n_and_never_win():
    loss, accuracy = info_nce(np.ones((4, 11)), np.ones(4, bool))
    assert (loss, accuracy) == (pytest.approx(np.log(11)), 0)


def test_negatives_are_real_rows_and_hard_ones_flank_the_positive():
    rows = compiled(cpc_negatives)(KEY, MASK, offsets=K, negatives=300, hard_negatives=5)
    counts = np.bincount(rows[..., 4:].ravel(), minlength=T * B)
    assert not counts[~MASK.ravel()].any() and counts[MASK.ravel()].min() > 0.8 * counts.max()
    for t, b, k in ANCHORS:
        expected = {(t + k + 1 + j) % LENGTHS[b] * B + b for j in (-2, -1, 1, 2)}
        assert set(rows[t, b, k, :4]) == expected


@pytest.mark.parametrize(
    "settings",
    [
        {"hard_negatives": 2, "reward_scale": 0.5, "penalty_scale": 0.1},
        {"actions": "stacked", "context": "sample"},
        {"actions": "open_loop"},
        {"actions": "stacked", "negative_actions": True},
        {"actions": "open_loop", "negative_actions": True, "context": "features"},
    ],
)
def test_cpc_equals_a_plain_loop(settings):
    objective = CPC(offsets=K, negatives=N, action_hidden=(3,), action_code=2, **settings)
    params, draw_key = started(objective), jax.random.split(KEY)[0]
    false_plans = compiled(INPUTS.random_actions)(draw_key, (N, T - K, B, K))

    def query(name, t, b, k, plan):
        state, is_open = index(STATES, (t, b)), objective.actions == "open_loop"
        for action in plan[: k + 1] if is_open else ():
            state = noiseless(state, action, 0)
        only_sample = objective.context == "sample" or (is_open and not objective.context)
        context = state.sample if only_sample else np.concatenate([state.sample, state.belief])
        if objective.actions == "stacked":
            context = np.concatenate([context, perceptron(params["code"], plan.ravel())])
        return params[name]["maps"][k] @ context + (params[name]["bias"][k] if is_open else 0)

    def term(name, items, pool, hard):
        rows, table = (
            compiled(cpc_negatives)(draw_key, pool, offsets=K, negatives=N, hard_negatives=hard),
            [],
        )
        for t, b, k in ANCHORS:
            plan = (BATCH.action * MASK[..., None])[t + 1 : t + 1 + K, b]
            true, z = query(name, t, b, k, plan), items[t + k + 1, b]
            others = [items[row // B, row % B] @ true for row in rows[t, b, k]]
            if objective.negative_actions:
                others = [z @ query(name, t, b, k, x[t, b]) for x in false_plans]
            table.append((logsumexp([z @ true, *others]) - z @ true, z @ true > max(others)))
        return np.mean(table, 0)

    expected, accuracy = term("embedding", EMBEDDINGS, MASK, objective.hard_negatives)
    if objective.reward_scale:
        expected += 0.5 * term("reward", BATCH.reward[..., None], BATCH.stepped, 0)[0]
        expected += 0.1 * penalty(params["embedding"]["maps"], "separate")
    metrics = checked(objective, params, expected)
    assert metrics["accuracy"] == pytest.approx(accuracy)
    assert metrics["map_2"] == pytest.approx(np.mean(params["embedding"]["maps"][1] ** 2))


@pytest.mark.parametrize(
    ("automatic", "explicit"),
    [
        ({"offsets": None}, {"offsets": -(-T // 3)}),
        ({"negatives": 9, "hard_negatives": None}, {"negatives": 9, "hard_negatives": 2}),
        ({"actions": "auto"}, {"actions": "open_loop"}),
        ({"actions": "auto", "penalty_scale": 1}, {"actions": "stacked", "penalty_scale": 1}),
    ],
)
def test_automatic_settings_stand_for_explicit_ones(automatic, explicit):
    def program(settings):
        return jax.jit(lambda x: CPC(**settings).loss(x, INPUTS, KEY)[0]).lower(params).as_text()

    params = started(CPC(**explicit))
    assert program(automatic) == program(explicit)


def penalty(maps, mode):
    if mode == "three_terms":
        contexts = FEATURES[: T - K][MASK[: T - K]]
        return sum(np.mean(x**2) for x in (*maps, contexts, EMBEDDINGS[MASK]))
    terms = [[] for _ in maps]
    for t, b, k in ANCHORS:
        both = np.concatenate([maps[k] @ FEATURES[t, b], maps[k].T @ EMBEDDINGS[t + k + 1, b]])
        terms[k].append(both @ both if mode == "separate" else (np.linalg.norm(both) - 1) ** 2)
    return sum(map(np.mean, terms))


@pytest.mark.parametrize("mode", ["separate", "joint", "three_terms"])
def test_a_penalty_equals_a_plain_loop(mode):
    maps, spoiled = normal(0, K, E, S + D), spoil_padding(INPUTS)
    contexts = spoiled.posteriors.features[: T - K]
    got = jax.jit(lambda: cpc_penalty(maps, contexts, spoiled.embeddings, MASK, mode=mode))()
    assert got == pytest.approx(penalty(maps, mode), 1e-4)


@pytest.mark.parametrize(("contrastive", "gap"), [(True, 1), (False, 2)])
def test_the_inverse_model_equals_a_plain_loop(contrastive, gap):
    objective = Inverse(
        contrastive=contrastive, gap=gap, **{"negatives": N} if contrastive else {"hidden": (3,)}
    )
    params, losses = started(objective), []
    rows = compiled(draw_rows)(KEY, MASK[gap:], (T - gap, B, N))
    for t, b in np.argwhere(MASK[gap:]):
        x, action = np.concatenate([FEATURES[t, b], EMBEDDINGS[t + gap, b]]), BATCH.action[t + 1, b]
        if contrastive:
            others = [BATCH.action[row // B + 1, row % B] for row in rows[t, b]]
            scores = np.array([action, *others]) @ (x @ params)
            losses.append(logsumexp(scores) - scores[0])
        else:
            losses.append(np.sum((perceptron(params, x) - action) ** 2) / A)
    checked(objective, params, np.mean(losses))


def test_random_actions_are_one_hot_for_a_discrete_task():
    drawn = np.asarray(INPUTS._replace(discrete=True).random_actions(KEY, (400,)))
    assert set(drawn.ravel()) == {0, 1} and abs(drawn.mean(0) - 1 / A).max() < 0.08


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"offsets": T}, "must be below chunk_length"),
        ({"hard_negatives": 10}, "fewer than negatives"),
        ({"negative_actions": True}, "stacked or open_loop"),
        ({"negative_actions": True, "actions": "stacked", "hard_negatives": 2}, "cannot have hard"),
        ({"actions": "open_loop", "penalty_scale": 1}, "penalty_scale cannot go"),
        ({"actions": "stacked", "negative_actions": True, "penalty_scale": 1}, "cannot go"),
    ],
)
def test_what_cpc_rules_out_is_refused_by_name(settings, message):
    with pytest.raises(UsageError, match=message):
        CPC(**settings).init(KEY, INPUTS)
