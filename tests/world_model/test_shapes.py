"""A wrong shape is refused with the argument's name, the expected shape and the given one."""

import re

import chex
import distrax
import jax
import numpy as np
import pytest
from latents import KEY, MASK, A, B, E, S, T, filtered, normal, transition

from jaxrl_hier import UsageError
from jaxrl_hier import world_model as wm
from jaxrl_hier.core import Transition

INPUTS = filtered()
ITEMS, PRIORS, STATES, ACTIONS = *INPUTS[1:4], INPUTS.batch.action
X, COLUMN = normal(0, T, B), normal(0, T, B, 1)
NEGATIVES = np.zeros((T - 2, B, 2, 5), int)
REWARDS = wm.RewardItems(X.ravel(), -X.ravel(), MASK.ravel())
RATES = {"discount": 0.9, "lam": 0.9}


class Head:
    def init(self, key, features):
        return ()

    def apply(self, params, features):
        return distrax.Normal(features[..., 0], 1.0)


def model_loss(mask=MASK, continue_logit=lambda z: z[:, 0], reward=X):
    def predict(z, action):
        return wm.LatentPrediction(z, z, continue_logit(z))

    window = Transition(ITEMS, ACTIONS, reward, ITEMS, abs(X).clip(0, 1))
    return wm.latent_model_loss(predict, window, mask, limit=3)


def total(objective, inputs=INPUTS):
    return wm.total_loss({}, inputs, KEY, {"mine": objective}, {"mine": 1.0})


def narrowed(state, action, noise):
    return transition(state, action, noise)._replace(std=state.std[..., :1])


def imagined(reward, continues):
    return wm.imagine_policy(
        KEY, lambda x, *_: (x, reward, continues), lambda x, _: x, X, horizon=2
    )


@pytest.mark.parametrize(
    ("call", "name", "wanted", "given"),
    [
        (
            lambda: wm.cpc(normal(0, 4, B, 2, E), ITEMS, MASK),
            "queries, without negatives,",
            "[T - K, B, K, 1 + n, E]",
            [4, B, 2, E],
        ),
        (
            lambda: wm.cpc(normal(0, 4, B, E), ITEMS, MASK, NEGATIVES),
            "queries",
            "[T - K, B, K, E]",
            [4, B, E],
        ),
        (
            lambda: wm.cpc(normal(0, T, B, 2, E), ITEMS, MASK, NEGATIVES),
            "queries",
            "[4, 3, K, 7]",
            [T, B, 2, E],
        ),
        (
            lambda: wm.cpc(normal(0, 4, B, 2, E), ITEMS, MASK, NEGATIVES[..., 0]),
            "negatives",
            "[4, 3, 2, n]",
            [4, B, 2],
        ),
        (
            lambda: wm.cpc_penalty(normal(0, 2, E, 1), COLUMN, ITEMS, MASK, mode="joint"),
            "contexts",
            [4, B, 1],
            [T, B, 1],
        ),
        (lambda: wm.info_nce(ITEMS, MASK[..., None]), "mask", [T, B], [T, B, 1]),
        (lambda: wm.masked_mean(COLUMN, MASK), "x", [T, B], [T, B, 1]),
        (lambda: wm.action_contrast(KEY, COLUMN, ACTIONS, MASK), "queries", [T, B, A], [T, B, 1]),
        (lambda: wm.kl_loss(STATES, PRIORS, MASK.T), "mask", [T, B], [B, T]),
        (
            lambda: wm.mean_matching(STATES, PRIORS._replace(mean=COLUMN), MASK),
            "priors.mean",
            [T, B, S],
            [T, B, 1],
        ),
        (
            lambda: wm.gaussian_kl(STATES, PRIORS._replace(mean=COLUMN)),
            "p.mean",
            "[..., 4]",
            [T, B, 1],
        ),
        (lambda: wm.embedding_l2(X, MASK), "embeddings", "[6, 3, E]", [T, B]),
        (
            lambda: wm.latent_prior(KEY, transition, STATES, ACTIONS, MASK),
            "actions",
            "[n, 6, 3, A]",
            [T, B, A],
        ),
        (
            lambda: wm.overshooting(KEY, transition, STATES, X, MASK, distance=2),
            "actions",
            "[6, 3, A]",
            [T, B],
        ),
        (lambda: wm.imagine(KEY, narrowed, STATES, ACTIONS[None]), "std", [T, B, S], [T, B, 1]),
        (
            lambda: wm.filter_states(KEY, transition, transition, STATES, ACTIONS, ITEMS[1:]),
            "embeddings",
            "[6, ...]",
            [T - 1, B, E],
        ),
        (lambda: wm.RSSM().init(KEY, ACTIONS, X), "embedding", "[6, 3, E]", [T, B]),
        (lambda: wm.lambda_returns(X, X, COLUMN, MASK, **RATES), "values", [T, B], [T, B, 1]),
        (lambda: wm.reward_items(X, COLUMN, MASK), "predicted", [T, B], [T, B, 1]),
        (lambda: wm.pairwise_hinge(X, COLUMN), "predicted_gap", [T, B], [T, B, 1]),
        (
            lambda: wm.all_pairs_hinge(REWARDS, REWARDS._replace(predicted=X[0])),
            "second.predicted",
            [T * B],
            [B],
        ),
        (lambda: wm.consistency_loss(ITEMS, COLUMN, MASK), "encoded", [T, B, E], [T, B, 1]),
        (lambda: model_loss(reward=COLUMN), "window.reward", [T, B], [T, B, 1]),
        (lambda: model_loss(continue_logit=lambda z: z[:, :1]), "continue_logit", [B], [B, 1]),
        (lambda: imagined(X[0], COLUMN[0]), "continues", [B], [B, 1]),
        (
            lambda: wm.augment(np.zeros((T, 8, 8, 1)), np.zeros((B, 2), int), kind="edge"),
            "offsets",
            [T, 2],
            [B, 2],
        ),
        (
            lambda: total(wm.L2(), INPUTS._replace(heads={"reward": lambda x: x[..., :1]})),
            "reward head's prediction",
            [T, B],
            [T, B, 1],
        ),
        (
            lambda: total(wm.Likelihood(head=Head(), target=lambda _: COLUMN)),
            "head's target",
            [T, B],
            [T, B, 1],
        ),
    ],
)
def test_a_wrong_shape_is_named(call, name, wanted, given):
    pattern = ".*".join(map(re.escape, (f"{name} must", str(wanted), f"got {given}")))
    with pytest.raises(UsageError, match=pattern):
        jax.eval_shape(call)


def test_masks_may_be_floats():
    likelihood = wm.Likelihood(head=Head(), target=lambda batch: batch.reward)
    objectives = [
        *(wm.Divergence(), wm.GlobalPrior(), wm.MeanMatching(), wm.EmbeddingL2(), wm.L2()),
        *(wm.Overshooting(distance=2), wm.LatentPrior(draws=2), wm.Inverse(), wm.Ranking(window=2)),
        *(wm.CPC(penalty_scale=1), likelihood, wm.Value(likelihood=likelihood, discount=0.9)),
    ]

    def losses(dtype):
        mask, first = MASK.astype(dtype), INPUTS.batch.first.astype(dtype)
        inputs = INPUTS._replace(batch=INPUTS.batch._replace(mask=mask, first=first))
        items = REWARDS._replace(valid=mask.ravel())
        return (
            [x.loss(x.init(KEY, inputs), inputs, KEY) for x in objectives],
            model_loss(mask),
            wm.all_pairs_hinge(items, items),
            wm.lambda_returns(X, X, X, mask, **RATES),
        )

    chex.assert_trees_all_close(*jax.jit(lambda: (losses(np.float32), losses(bool)))())
