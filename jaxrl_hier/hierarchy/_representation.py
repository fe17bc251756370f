"""A goal space learned from segments (Nachum, Gu, Lee and Levine 2019, arXiv:1810.01257).

An embedding f is good if a segment's actions predict where it ends up, and other segments end up
elsewhere. T is the segment's length, B the batch, and S, A and D the sizes of a state, an action
and an embedding.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl_hier._errors import require
from jaxrl_hier.core import Metrics


class EmbeddingBank(NamedTuple):
    """The latest embeddings, newest first, against which predictions are contrasted."""

    embeddings: jax.Array
    """`[capacity, D]`."""
    filled: jax.Array
    """`[capacity]`, false for slots that nothing has reached yet."""

    @classmethod
    def init(cls, capacity: int, size: int) -> Self:
        return cls(jnp.zeros((capacity, size)), jnp.zeros(capacity, bool))

    def push(self, embeddings: jax.Array) -> "EmbeddingBank":
        """Put `[B, D]` in, without gradient, and drop the oldest B."""
        count, capacity = len(embeddings), len(self.filled)
        require(count <= capacity, f"A bank of {capacity} cannot take a batch of {count}.")
        return EmbeddingBank(
            jnp.concatenate([jax.lax.stop_gradient(embeddings), self.embeddings[:-count]]),
            jnp.concatenate([jnp.ones(count, bool), self.filled[:-count]]),
        )


def zero_entries(state: jax.Array, entries: Sequence[int]) -> jax.Array:
    """Zero some entries of `[..., S]`, such as the time or the position. -1 is the last."""
    masked = np.zeros(state.shape[-1], bool)
    masked[list(entries)] = True
    return jnp.where(masked, 0, state)


def draw_offsets(key: jax.Array, mask: jax.Array, *, discount: float = 0.99) -> jax.Array:
    r"""Draw an offset `[B]` from 1 to n, for segments whose `mask [T, B]` has n valid steps.

    $$P(k) = (1 - \gamma) \gamma^{k-1} \text{ for } k < n, \qquad P(n) = \gamma^{n-1}$$
    """
    survival = discount ** jnp.arange(len(mask))[:, None]
    return jnp.sum(mask & (jax.random.uniform(key, mask.shape[1:]) < survival), 0)


def embed_segments(
    embed_state: Callable[[jax.Array], jax.Array],
    embed_actions: Callable[[jax.Array], jax.Array],
    states: jax.Array,
    actions: jax.Array,
    offsets: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    r"""Return a segment's predicted embedding and the one that it reached, each `[B, D]`.

    $$p = f(s_0) + \psi(a_0, \ldots, a_{T-1}, s_0), \qquad e = f(s_k)$$

    The source is Nachum et al. 2019 (arXiv:1810.01257).

    Args:
        embed_state: f, `[B, S] -> [B, D]`.
        embed_actions: ψ, `[B, T · A + S] -> [B, D]`. It never sees k.
        states: `[T + 1, B, S]`, already masked.
        actions: `[T, B, A]`, with zeros after a segment's end.
        offsets: k, `[B]`.
    """
    chex.assert_shape(states, (len(actions) + 1, len(offsets), None))
    plan = actions.swapaxes(0, 1).reshape(len(offsets), -1)
    predicted = embed_state(states[0]) + embed_actions(jnp.concatenate([plan, states[0]], -1))
    return predicted, embed_state(states[offsets, jnp.arange(len(offsets))])


def huber_distance(gap: jax.Array) -> jax.Array:
    r"""Return the distance `[...]` of two embeddings whose difference is `gap [..., D]`.

    $$D(x) = 2 \sum_j H(x_j)$$

    Here $H(x)$ is $x^2 / 0.2$ within ±0.1, and $|x| - 0.05$ elsewhere.
    """
    return 2 * jnp.sum(optax.huber_loss(gap, delta=0.1) / 0.1, -1)


def representation_loss(
    predicted: jax.Array, reached: jax.Array, bank: EmbeddingBank
) -> tuple[jax.Array, tuple[EmbeddingBank, Metrics]]:
    r"""Return the loss of a learned goal space, with the updated bank and the metrics.

    $$\mathbb{E}_i [D(p_i - e_i)] + \mathbb{E}_i [\exp(-D(p_i - e_{i-1}) - L_i)]$$

    $$L_i = \log \mathbb{E}_m [\exp(-D(p_i - m))]$$

    The `predicted` $p$ and the `reached` $e$ are `[B, D]`, and $D$ is the `huber_distance`. $L_i$
    averages over the bank after $e$ is pushed, and has no gradient. The source is Nachum et al.
    2019 (arXiv:1810.01257).

    The second term is near 1 whatever happens, so watch `log_prob`, the mean of
    $(-D(p_i - e_i) - L_i) / 2$. It is 0 for a collapsed embedding, and at most half the log of the
    bank's capacity.
    """
    chex.assert_equal_shape([predicted, reached])
    bank = bank.push(reached)
    closeness = -huber_distance(jax.lax.stop_gradient(predicted)[:, None] - bank.embeddings)
    log_mean = jax.nn.logsumexp(closeness, -1, where=bank.filled) - jnp.log(bank.filled.sum())
    attraction = huber_distance(predicted - reached)
    repulsion = jnp.exp(-huber_distance(predicted[1:] - reached[:-1]) - log_mean[1:])
    loss = attraction.mean() + repulsion.mean()
    return loss, (bank, {"loss": loss, "log_prob": jnp.mean(-attraction - log_mean) / 2})
