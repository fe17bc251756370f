"""Contrastive predictive coding (van den Oord et al. 2018), in place of an image decoder.

Arrays over anchors are `[T - K, B, K, ...]`: anchor t, sequence b, and offset k = 1..K.
"""

import dataclasses
import math
from typing import Literal

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require, require_unused
from jaxrl_hier._settings.bounds import (
    Checked,
    Count,
    Few,
    NonNegative,
    Size,
    Widths,
)
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.core._trees import index, merge_time, zero_where
from jaxrl_hier.networks import VectorEncoder
from jaxrl_hier.world_model._contrastive import draw_rows, info_nce
from jaxrl_hier.world_model._latent import imagine
from jaxrl_hier.world_model._objective import Filtered, Objective, masked_mean

Penalty = Literal["separate", "joint", "three_terms"]


def ahead(x: jax.Array, offsets: int) -> jax.Array:
    """Return x_(t+k) over anchors, for `x [T, B, ...]`."""
    require(len(x) > offsets, f"cpc's offsets ({offsets}) must be below chunk_length ({len(x)}).")
    return jnp.stack([x[k : len(x) - offsets + k] for k in range(1, offsets + 1)], 2)


def cpc_negatives(
    key: jax.Array, mask: jax.Array, *, offsets: int, negatives: int = 10, hard_negatives: int = 0
) -> jax.Array:
    r"""Draw the indices `[T - K, B, K, negatives]` of false candidates, for a `mask [T, B]`.

    Index `t * B + b` stands for step $t$ of sequence $b$, and is never padding. For anchor $t$ and
    offset $k$, the first `hard_negatives`, rounded down to pairs, are the same sequence's steps
    $t + k \pm 1$, $t + k \pm 2$ and so on, modulo its length. The rest are uniform over the batch,
    and may hit the positive.
    """
    mask = Shapes().mask("mask", mask, "T, B")
    (length, sequences), reach = mask.shape, jnp.arange(1, hard_negatives // 2 + 1)
    times = ahead(jnp.broadcast_to(jnp.arange(length)[:, None], mask.shape), offsets)[..., None]
    own = jnp.arange(sequences)[:, None, None]
    near = (times + jnp.concatenate([reach, -reach])) % jnp.maximum(mask.sum(0), 1)[own]
    easy = draw_rows(key, mask, (*times.shape[:3], negatives - near.shape[-1]))
    return jnp.concatenate([near * sequences + own, easy], -1)


def cpc(
    queries: jax.Array, items: jax.Array, mask: jax.Array, negatives: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    r"""Return the loss and the accuracy of contrastive predictive coding, both scalars.

    They are the `info_nce` (van den Oord et al. 2018) of the scores

    $$z^\top v, \qquad v = W_k c_t$$

    for the context $c_t$ of each anchor $t$, and each offset $k$ from 1 to $K$.

    Args:
        queries: $v$, `[T - K, B, K, E]`. Without `negatives` it is `[T - K, B, K, 1 + n, E]`: the
            true query, then n false ones for the same $z$.
        items: `[T, B, E]`. The positive $z$ is that of step $t + k$. Gradients reach them too.
        mask: `[T, B]`, false for the padding, which comes last.
        negatives: the indices of the false $z$, from `cpc_negatives`.
    """
    shapes = Shapes()
    mask = shapes.mask("mask", mask, "T, B")
    shapes.check("items", items, "T, B, E")
    if negatives is None:
        name, axes = "queries, without negatives,", "T - K, B, K, 1 + n, E"
    else:
        name, axes = "queries", "T - K, B, K, E"
    if queries.ndim == len(axes.split(", ")):
        shapes.fix("T - K", len(mask) - queries.shape[2], "mask")
    shapes.check(name, queries, axes)
    if negatives is not None:
        shapes.check("negatives", negatives, "T - K, B, K, n")
    items, valid = zero_where(~mask, items), ahead(mask, queries.shape[2])
    queries, candidates = zero_where(~valid, queries), ahead(items, queries.shape[2])[..., None, :]
    if negatives is not None:
        queries = queries[..., None, :]
        candidates = jnp.concatenate([candidates, merge_time(items)[negatives]], -2)
    return info_nce((queries * candidates).sum(-1), valid)


def cpc_penalty(
    maps: jax.Array, contexts: jax.Array, embeddings: jax.Array, mask: jax.Array, *, mode: Penalty
) -> jax.Array:
    r"""Return a scalar penalty on the two gradients of `cpc`'s positive score.

    $$v = W_k c_t, \qquad w = W_k^\top e_{t+k}$$

    The `maps` $W$ are `[K, E, C]`, the `contexts` $c$ are `[T - K, B, C]`, the `embeddings` $e$ are
    `[T, B, E]`, and the `mask` is `[T, B]`. The mode "separate" gives

    $$\sum_k \mathbb{E} \left[ \| v \|^2 + \| w \|^2 \right]$$

    The mode "joint" gives

    $$\sum_k \mathbb{E} \left[ \left( \sqrt{\| v \|^2 + \| w \|^2} - 1 \right)^2 \right]$$

    The mode "three_terms" takes means over elements:

    $$\mathbb{E}[c^2] + \mathbb{E}[e^2] + \sum_k \mathbb{E}[W_k^2]$$
    """
    shapes = Shapes()
    mask = shapes.mask("mask", mask, "T, B")
    shapes.check("embeddings", embeddings, "T, B, E")
    shapes.check("maps", maps, "K, E, C")
    shapes.fix("T - K", len(mask) - len(maps), "mask")
    shapes.check("contexts", contexts, "T - K, B, C")
    anchors, valid = mask[: len(contexts)], ahead(mask, len(maps))
    contexts, embeddings = zero_where(~anchors, contexts), zero_where(~mask, embeddings)
    if mode == "three_terms":
        sizes = masked_mean((contexts**2).mean(-1), anchors) + masked_mean(
            (embeddings**2).mean(-1), mask
        )
        return (maps**2).mean((1, 2)).sum() + sizes
    v = jnp.einsum("kec,tbc->tbke", maps, contexts)
    w = jnp.einsum("kec,tbke->tbkc", maps, ahead(embeddings, len(maps)))
    square = (v**2).sum(-1) + (w**2).sum(-1)
    terms = square if mode == "separate" else (jnp.sqrt(square + 1e-12) - 1) ** 2
    return jax.vmap(masked_mean, 2)(terms, valid).sum()


@dataclasses.dataclass(frozen=True, kw_only=True)
class CPC(Checked, Objective):
    """`cpc` on embeddings as an objective, with any `cpc` on rewards and `cpc_penalty` added."""

    offsets: Few | None = 3
    """Each anchor picks out this many of the next embeddings. This is K. None takes a third of the
    chunk, rounded up."""
    negatives: Size = 10
    """Each true embedding is contrasted with this many false ones."""
    hard_negatives: Count | None = 0
    """This many of the negatives are neighbours in time, rounded down to an even number. None takes
    a quarter of them, unless there are `negative_actions`."""
    actions: Literal["none", "stacked", "open_loop", "auto"] = "none"
    """The context ignores the next K actions (`none`), is joined with a code of them (`stacked`),
    or is the state after imagining k of them (`open_loop`). `auto` is the last, or `stacked` if
    there is a penalty."""
    negative_actions: bool = False
    """The negatives are contexts made with random actions, and not other embeddings."""
    context: Literal["features", "sample"] | None = None
    """The context is this part of the state. None is the sample in open loop, or the features."""
    action_hidden: Widths = (256, 256)
    """The code of the stacked actions has hidden layers of these widths."""
    action_code: Size = 30
    """The code of the stacked actions has this size."""
    reward_scale: NonNegative = 0.0
    """The same loss with rewards as the candidates is added with this weight."""
    penalty: Penalty = "separate"
    """The gradient penalty has this form."""
    penalty_scale: NonNegative = 0.0
    """The gradient penalty has this weight."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_unused(self, "penalty", unless=self.penalty_scale, needs="a penalty_scale")
        require(self.hard_negatives != 1, "hard_negatives come in pairs, so 1 would be none")
        require(self._hard < self.negatives, "hard_negatives must be fewer than negatives")
        require(
            not self.negative_actions or self.actions != "none",
            "negative_actions needs actions to be stacked or open_loop",
        )
        require(
            not (self.negative_actions and self.hard_negatives),
            "negative_actions cannot have hard_negatives",
        )
        require(
            not self.penalty_scale or self._can_penalise,
            "penalty_scale cannot go with open_loop or negative_actions",
        )

    def init(self, key: jax.Array, filtered: Filtered) -> PyTree:
        code_key, *keys = jax.random.split(key, 3)
        plans = self._plans(filtered)
        params = {}
        if self._actions == "stacked":
            params["code"] = self._coder.init(code_key, jax.lax.collapse(plans, -2))
        size = jax.eval_shape(lambda: self._contexts(params, key, filtered, plans)).shape[-1]
        glorot = jax.nn.initializers.glorot_uniform(batch_axis=0)
        for key, (name, items) in zip(keys, self._items(filtered).items(), strict=False):
            shape = (plans.shape[2], items.shape[-1], size)
            params[name] = {"maps": glorot(key, shape)}
            if self._actions == "open_loop":
                params[name]["bias"] = jnp.zeros(shape[:2])
        return params

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        negative_key, context_key = jax.random.split(key)
        batch, filtered = filtered.batch, filtered.cleaned()
        plans = self._plans(filtered)
        offsets = plans.shape[2]
        if self.negative_actions:
            false = filtered.random_actions(negative_key, (self.negatives, *plans.shape[:-1]))
            each = jax.vmap(lambda x: self._contexts(params, context_key, filtered, x), out_axes=3)
            contexts = each(jnp.concatenate([plans[None], false]))
        else:
            contexts = self._contexts(params, context_key, filtered, plans)[..., None, :]

        def contrast(name: str, rows: jax.Array, hard: int) -> tuple[jax.Array, jax.Array]:
            own, items = params[name], self._items(filtered)[name]
            queries = jnp.einsum("kec,tbknc->tbkne", own["maps"], contexts)
            queries += own["bias"][:, None] if "bias" in own else 0
            if self.negative_actions:
                return cpc(queries, items, batch.mask)
            sizes = {"offsets": offsets, "negatives": self.negatives, "hard_negatives": hard}
            return cpc(
                queries[..., 0, :], items, batch.mask, cpc_negatives(negative_key, rows, **sizes)
            )

        loss, accuracy = contrast("embedding", batch.mask, self._hard)
        maps = params["embedding"]["maps"]
        metrics = {"accuracy": accuracy} | {
            f"map_{k}": (x**2).mean() for k, x in enumerate(maps, 1)
        }
        if self.reward_scale:
            term, metrics["reward_accuracy"] = contrast("reward", batch.stepped, 0)
            loss += self.reward_scale * term
        if self.penalty_scale:
            metrics["penalty"] = cpc_penalty(
                maps, contexts[:, :, 0, 0], filtered.embeddings, batch.mask, mode=self.penalty
            )
            loss += self.penalty_scale * metrics["penalty"]
        return loss, metrics

    @property
    def _hard(self) -> int:
        return self.negatives // 4 if self.hard_negatives is None else self.hard_negatives

    @property
    def _actions(self) -> str:
        automatic = "stacked" if self.penalty_scale else "open_loop"
        return automatic if self.actions == "auto" else self.actions

    @property
    def _can_penalise(self) -> bool:
        return self._actions != "open_loop" and not self.negative_actions

    @property
    def _coder(self) -> VectorEncoder:
        return VectorEncoder(self.action_hidden, self.action_code)

    def _plans(self, filtered: Filtered) -> jax.Array:
        actions = filtered.batch.action
        return ahead(actions, self.offsets or math.ceil(len(actions) / 3))

    def _items(self, filtered: Filtered) -> dict[str, jax.Array]:
        rewards = {"reward": filtered.batch.reward[..., None]} if self.reward_scale else {}
        return {"embedding": filtered.embeddings} | rewards

    def _contexts(
        self, params: PyTree, key: jax.Array, filtered: Filtered, plans: jax.Array
    ) -> jax.Array:
        """Return c over anchors, given the actions that follow each, `[T - K, B, K, A]`."""
        states = index(filtered.posteriors, slice(len(plans)))
        if self._actions == "open_loop":
            states = imagine(key, filtered.transition, states, jnp.moveaxis(plans, 2, 0))
            return jnp.moveaxis(getattr(states, self.context or "sample"), 0, 2)
        context = getattr(states, self.context or "features")
        if self._actions == "stacked":
            code: PyTree = self._coder.apply(params["code"], jax.lax.collapse(plans, -2))
            context = jnp.concatenate([context, code], -1)
        return jnp.repeat(context[:, :, None], plans.shape[2], 2)
