import itertools

import chex
import jax
import numpy as np
import pytest
from latents import KEY, MASK, B, T, evaluate, filtered, map_rows, reached, spoil_padding
from one_program import compiled
from scipy.special import softmax

from jaxrl_hier import UsageError
from jaxrl_hier.world_model import (
    Ranking,
    RewardItems,
    _ranking,
    all_pairs_hinge,
    draw_pairs,
    sampled_hinge,
)

INPUTS = filtered()
TRUE, STEPPED = INPUTS.batch.reward, INPUTS.batch.stepped
PREDICTED = np.asarray(INPUTS.heads["reward"](INPUTS.posteriors.features))


def windows(size):
    """Return each window's (y, p), or None if it is not whole."""
    spans = [np.s_[t : t + size, b] for t, b in np.ndindex(T - size + 1, B)]
    return [(TRUE[x].sum(), PREDICTED[x].sum()) if STEPPED[x].all() else None for x in spans]


def hinge(first, second, margin=None):
    (y_i, p_i), (y_j, p_j) = first, second
    return max((margin or abs(y_i - y_j)) - (1 if y_i > y_j else -1) * (p_i - p_j), 0)


def check(objective, expected, hinges):
    loss, metrics, gradients = evaluate(objective, spoil_padding(INPUTS), ())
    assert loss == pytest.approx(expected, 1e-4)
    assert metrics["active"] == pytest.approx(np.mean(np.array(hinges) > 0))
    chex.assert_tree_all_finite(gradients)
    assert reached(gradients) == {"posteriors"}
    assert not gradients["posteriors"].sample[~MASK].any()


def items(true, predicted):
    return RewardItems(np.float32(true), np.float32(predicted), np.ones(len(true), bool))


def test_the_check_value_a_shift_and_too_wide_a_gap():
    for predicted, expected in [([0, 1], (0.5, 0.5)), ([7, 8], (0.5, 0.5)), ([0, 9], (0, 0))]:
        assert all_pairs_hinge(*[items([0, 2], predicted)] * 2) == expected


@pytest.mark.parametrize("pairs", ["trajectory", "weighted", "rank"])
def test_all_pairs_equal_a_plain_loop_in_blocks(pairs, monkeypatch):
    monkeypatch.setattr(_ranking, "_PAIRS_AT_ONCE", 4 * 15)
    both = list(itertools.product(filter(None, windows(2)), repeat=2))
    both = [(i, j) for i, j in both if pairs != "rank" or i[0] != j[0]]
    hinges = [hinge(i, j, 3 if pairs == "rank" else None) for i, j in both]
    weights = softmax([(i[0] + j[0]) / 0.7 * (pairs == "weighted") for i, j in both])
    own = {"weighted": {"temperature": 0.7}, "rank": {"margin": 3}}.get(pairs, {})
    check(Ranking(pairs=pairs, window=2, **own), weights @ hinges, hinges)


@pytest.mark.parametrize(("pairs", "size", "ratio"), [("step", 1, 1), ("sampled", 2, 0.5)])
def test_sampled_pairs_equal_a_plain_loop(pairs, size, ratio):
    each, losses, everything = windows(size), [], []
    real = [i for i, item in enumerate(each) if item]
    pairs_of, is_real = compiled(draw_pairs), np.array([bool(x) for x in each])
    for key in jax.random.split(KEY, 3):
        first, second = np.array(pairs_of(key, is_real))[:, : len(real)]
        assert sorted(first) == sorted(second) == real
        hinges = sorted(hinge(each[i], each[j]) for i, j in zip(first, second, strict=True))
        losses.append(np.mean(hinges[-int(ratio * len(real)) :]))
        everything += hinges
    check(Ranking(pairs=pairs, window=2, resample=3, hard_ratio=ratio), np.mean(losses), everything)


def test_two_views_are_compared_with_each_other():
    doubled = map_rows(lambda x: np.concatenate([x, x], 1), INPUTS)
    gain = np.repeat([1, -2], B)
    doubled = doubled._replace(heads={"reward": lambda x: gain * INPUTS.heads["reward"](x)})
    real = list(filter(None, windows(2)))
    expected = np.mean([hinge(i, (y, -2 * p)) for i in real for y, p in real])
    assert evaluate(Ranking(pairs="two_view", window=2), doubled, ())[0] == pytest.approx(
        expected, 1e-4
    )


def test_the_edges():
    large, tied = items([1e4, 1e4 + 1], [0, 0]), items([3, 3], [0, 1])
    assert all_pairs_hinge(large, large, temperature=1)[0] == pytest.approx(
        2 * np.prod(softmax([0, 1]))
    )
    assert all_pairs_hinge(tied, tied, margin=1) == (0, 0)
    assert (
        compiled(sampled_hinge)(items([0, 2], [0, 0]), np.array([[0, 1], [1, 1]]), hard_ratio=0.01)[
            0
        ]
        == 2
    )
    with pytest.raises(UsageError, match="at most chunk_length"):
        Ranking().loss((), INPUTS, KEY)
    with pytest.raises(UsageError, match="without step or sampled pairs"):
        Ranking(hard_ratio=0.5)
