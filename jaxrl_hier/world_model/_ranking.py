"""Reward losses on pairs, which ask only for the right order and wide enough gaps."""

import dataclasses
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require, require_unused
from jaxrl_hier._settings.bounds import (
    Bound,
    Checked,
    Positive,
    Size,
)
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._batches import map_chunks
from jaxrl_hier.core._shapes import Shapes, as_mask
from jaxrl_hier.core._trees import index, zero_where
from jaxrl_hier.world_model._objective import Filtered, Objective

_PAIRS_AT_ONCE = 2**22


class RewardItems(NamedTuple):
    """Rewards or sums of them, all `[N]`."""

    true: jax.Array
    predicted: jax.Array
    valid: jax.Array


def reward_items(
    true: jax.Array, predicted: jax.Array, mask: jax.Array, *, window: int = 1
) -> RewardItems:
    """Sum rewards `[T, B]` over each `window` of steps. A sum is valid if all its steps are."""
    shapes = Shapes()
    shapes.check("true", true, "T, ...")
    shapes.check("predicted", predicted, "T, ...")
    mask = shapes.mask("mask", mask, "T, ...")
    count = len(mask) - window + 1
    require(count >= 1, f"ranking's window ({window}) must be at most chunk_length ({len(mask)}).")
    rows = jnp.arange(count)[:, None] + jnp.arange(window)
    true, predicted = (jnp.where(mask, x, 0)[rows].sum(1).ravel() for x in (true, predicted))
    return RewardItems(true, predicted, mask[rows].all(1).ravel())


def pairwise_hinge(
    true_gap: jax.Array, predicted_gap: jax.Array, *, margin: float | None = None
) -> jax.Array:
    r"""Return the hinge loss `[...]` of pairs of rewards, from their two gaps `[...]`.

    $$\max(m - g (p_i - p_j), 0)$$

    The `true_gap` is $y_i - y_j$, and the `predicted_gap` is $p_i - p_j$. The sign $g$ is 1 if the
    true gap is positive, and otherwise -1. $m$ is the `margin`, or else $|y_i - y_j|$.
    """
    shapes = Shapes()
    shapes.check("true_gap", true_gap, "...")
    shapes.check("predicted_gap", predicted_gap, "...")
    wanted = jnp.abs(true_gap) if margin is None else margin
    return jax.nn.relu(wanted - jnp.where(true_gap > 0, predicted_gap, -predicted_gap))


def draw_pairs(key: jax.Array, valid: jax.Array) -> jax.Array:
    """Return two independent shuffles `[2, N]` of the indices, each with the valid ones first."""
    valid = Shapes().mask("valid", valid, "N")
    return jnp.argsort(jnp.where(valid, jax.random.uniform(key, (2, len(valid))), 2))


def sampled_hinge(
    items: RewardItems, pairs: jax.Array, *, hard_ratio: float = 1.0
) -> tuple[jax.Array, jax.Array]:
    """Return the mean of the largest `pairwise_hinge` losses, and the fraction that are active.

    Of the $n$ `pairs [2, N]` whose `items [N]` are both valid, the `floor(hard_ratio * n)` with the
    largest losses count, and at least one. A pair is active if its loss is above 0.
    """
    items, shapes = _checked("items", items), Shapes()
    shapes.fix("sides", 2, "a pair")
    shapes.check("pairs", pairs, "sides, N")
    first, second = (index(items, side) for side in pairs)
    valid = first.valid & second.valid
    gaps = zero_where(~valid, (first.true - second.true, first.predicted - second.predicted))
    hinges, count = pairwise_hinge(*gaps), jnp.maximum(valid.sum(), 1)
    active = (hinges > 0).sum() / count
    if hard_ratio < 1:
        count = jnp.maximum(jnp.floor(hard_ratio * count * (1 + 1e-6)), 1)
        hinges = jnp.where(jnp.arange(len(hinges)) < count, -jnp.sort(-hinges), 0)
    return hinges.sum() / count, active


def all_pairs_hinge(
    first: RewardItems,
    second: RewardItems,
    *,
    temperature: float | None = None,
    margin: float | None = None,
) -> tuple[jax.Array, jax.Array]:
    r"""Return the mean `pairwise_hinge` over all pairs, and the fraction that have a loss.

    Each item of `first [N]` is paired with each of `second [M]`, in memory that is linear in the
    items. A `margin` leaves out tied pairs, which could not meet it. A `temperature` $\tau$ weighs
    the pairs by their true rewards:

    $$w_{ij} \propto \exp \left( \frac{y_i + y_j}{\tau} \right)$$
    """
    first, second = _checked("first", first), _checked("second", second)

    def prepared(items: RewardItems) -> tuple[RewardItems, jax.Array]:
        items = zero_where(~items.valid, items)
        logits = 0 * items.true if temperature is None else items.true / temperature
        return items, jax.nn.softmax(logits, where=items.valid)

    columns, column_weights = prepared(second)

    @jax.checkpoint
    def sums(block: tuple[RewardItems, jax.Array]) -> jax.Array:
        rows, row_weights = index(block, (slice(None), None))
        gap, counted = rows.true - columns.true, rows.valid & columns.valid
        counted &= (gap != 0) | (margin is None)
        hinges = counted * pairwise_hinge(gap, rows.predicted - columns.predicted, margin=margin)
        weights = counted * row_weights * column_weights
        return jnp.stack([x.sum(1) for x in (weights * hinges, weights, hinges > 0, counted)], 1)

    block_size = max(_PAIRS_AT_ONCE // len(column_weights), 1)
    loss, weight, active, count = map_chunks(sums, prepared(first), block_size).sum(0)
    return loss / jnp.where(weight > 0, weight, 1), active / jnp.maximum(count, 1)


def _checked(name: str, items: RewardItems) -> RewardItems:
    Shapes().check_tree(name, items, "N")
    return items._replace(valid=as_mask(items.valid))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ranking(Checked, Objective):
    """The `pairwise_hinge` of the reward head's point predictions.

    It ignores a constant shift and a gap that is too wide, so it does not calibrate the rewards.
    """

    pairs: Literal["step", "sampled", "trajectory", "weighted", "two_view", "rank"] = "trajectory"
    """The loss compares random pairs of steps or of windows, all pairs of windows (plain, weighted
    or with a fixed margin), or each window of one augmented view with the other's."""
    window: Size = 12
    """A window sums this many consecutive rewards. Pairs of steps ignore it."""
    resample: Size = 1
    """Random pairs are drawn this many times."""
    hard_ratio: Annotated[float, Bound(0, 1, above=True)] = 1.0
    """Only this fraction of the random pairs count: those with the largest losses."""
    temperature: Positive = 1.0
    """The softmax of the weighted pairs has this temperature."""
    margin: Positive = 1.0
    """Pairs of kind `rank` must differ by this margin."""

    def __post_init__(self) -> None:
        super().__post_init__()
        drawn = self.pairs in ("step", "sampled")
        require_unused(self, "hard_ratio", "resample", unless=drawn, needs="step or sampled pairs")
        require_unused(self, "temperature", unless=self.pairs == "weighted", needs="weighted pairs")
        require_unused(self, "margin", unless=self.pairs == "rank", needs="rank pairs")

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        batch, predicted = (
            filtered.batch,
            filtered.heads["reward"](filtered.cleaned().posteriors.features),
        )
        rows = batch.reward, predicted, batch.stepped
        window = 1 if self.pairs == "step" else self.window
        if self.pairs == "two_view":
            views = zip(*(jnp.split(x, 2, 1) for x in rows), strict=True)
            loss, active = all_pairs_hinge(*(reward_items(*view, window=window) for view in views))
            return loss, {"active": active}

        items = reward_items(*rows, window=window)
        if self.pairs in ("step", "sampled"):
            losses, shares = jax.vmap(
                lambda key: sampled_hinge(
                    items, draw_pairs(key, items.valid), hard_ratio=self.hard_ratio
                )
            )(jax.random.split(key, self.resample))
            return losses.mean(), {"active": shares.mean()}
        loss, active = all_pairs_hinge(
            items,
            items,
            temperature=self.temperature if self.pairs == "weighted" else None,
            margin=self.margin if self.pairs == "rank" else None,
        )
        return loss, {"active": active}
