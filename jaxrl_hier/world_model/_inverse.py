"""An inverse model: which action led from a state to a later embedding?"""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require, require_unused
from jaxrl_hier._settings.bounds import (
    Checked,
    Size,
    Widths,
)
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.core._trees import merge_time, zero_where
from jaxrl_hier.networks import VectorEncoder
from jaxrl_hier.world_model._contrastive import draw_rows, info_nce
from jaxrl_hier.world_model._objective import Filtered, Objective, masked_mean


def action_contrast(
    key: jax.Array, queries: jax.Array, actions: jax.Array, mask: jax.Array, *, negatives: int = 10
) -> tuple[jax.Array, jax.Array]:
    r"""Return the loss and the accuracy of picking out each step's action, both scalars.

    They are the `info_nce` of the scores $a^\top v$. The `actions` $a$ and the `queries` $v$ are
    `[T, B, A]`, and the `mask` is `[T, B]`. Each step's own action is contrasted with others, drawn
    uniformly from the unpadded steps.
    """
    shapes = Shapes()
    shapes.check("actions", actions, "T, B, A")
    shapes.check("queries", queries, "T, B, A")
    mask = shapes.mask("mask", mask, "T, B")
    queries, actions = zero_where(~mask, (queries, actions))
    others = merge_time(actions)[draw_rows(key, mask, (*mask.shape, negatives))]
    candidates = jnp.concatenate([actions[:, :, None], others], 2)
    return info_nce((candidates * queries[:, :, None]).sum(-1), mask)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inverse(Checked, Objective):
    """An inverse model, which predicts the action that followed a step.

    Its input $x$ joins that step's features with the embedding `gap` steps later.
    """

    contrastive: bool = True
    """Use `action_contrast` with v = W x, which favours extreme actions. Otherwise regress, by the
    mean squared error over all elements."""
    gap: Size = 1
    """The embedding lies this many steps after the state."""
    negatives: Size = 10
    """Each true action is contrasted with this many false ones."""
    hidden: Widths = (1024, 1024)
    """The regression has hidden layers of these widths."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_unused(self, "negatives", unless=self.contrastive, needs="contrastive")
        require_unused(self, "hidden", unless=not self.contrastive, needs="contrastive false")

    def init(self, key: jax.Array, filtered: Filtered) -> PyTree:
        x, size = self._inputs(filtered), filtered.batch.action.shape[-1]
        if self.contrastive:
            return jax.nn.initializers.glorot_uniform()(key, (x.shape[-1], size))
        return VectorEncoder(self.hidden, size).init(key, x)

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        filtered = filtered.cleaned()
        x, mask = self._inputs(filtered), filtered.batch.mask[self.gap :]
        actions = filtered.batch.action[1 : 1 + len(x)]
        if self.contrastive:
            loss, accuracy = action_contrast(
                key, x @ params, actions, mask, negatives=self.negatives
            )
            return loss, {"accuracy": accuracy}
        guess: PyTree = VectorEncoder(self.hidden, actions.shape[-1]).apply(params, x)
        return masked_mean(((guess - actions) ** 2).mean(-1), mask), {}

    def _inputs(self, filtered: Filtered) -> jax.Array:
        features, gap = filtered.posteriors.features, self.gap
        require(gap < len(features), f"inverse's gap ({gap}) must be below the chunk_length.")
        return jnp.concatenate([features[:-gap], filtered.embeddings[gap:]], -1)
