r"""What lets SAC take discrete and mixed actions.

An action is a vector `[..., C + N]`: its C continuous entries, and then a one-hot code for each of
its discrete entries, whose numbers of values are the `choices`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, encode
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.distributions import MultiCategorical, for_space

_MOST_COMBINATIONS = 256


class MixedPolicy(NamedTuple):
    """Independent continuous and discrete entries of an action. `mixed_policy` makes one.

    Its actions are vectors `[..., C + N]`: the continuous entries within ±1, and then a one-hot
    code for each discrete entry.
    """

    continuous: distrax.Distribution | None
    discrete: MultiCategorical
    choices: tuple[int, ...]
    """Each discrete entry has this many values, and N is their sum."""
    most_entropy: jax.Array
    """`[...]`: this is the entropy of a uniform choice among the legal values."""

    def mode(self) -> jax.Array:
        """Return the greedy action."""
        continuous = [self.continuous.mode()] if self.continuous else []
        return jnp.concatenate([*continuous, self._one_hot(self.discrete.mode())], -1)

    def sample_and_log_prob(self, *, seed: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Draw an action. Only its continuous entries have a gradient."""
        continuous_key, discrete_key = jax.random.split(seed)
        continuous, log_density = self._draw(continuous_key)
        values = self.discrete.sample(seed=discrete_key)
        action = jnp.concatenate([continuous, self._one_hot(values)], -1)
        return action, log_density + self.discrete.log_prob(values)

    def expectation(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        r"""Draw the continuous entries $c$, and put the probabilities in place of one-hot codes.

        A critic that ends in `choice_value` then gives the exact expectation over the discrete
        entries $d$. The second result `[..., 2]` holds $\log \pi(c)$ and
        $\mathbb{E}[\log \pi(d)]$. All have gradients.
        """
        continuous, log_density = self._draw(key)
        action = jnp.concatenate([continuous, jnp.exp(self.discrete.choice_log_probs())], -1)
        return action, jnp.stack([log_density, -self.discrete.entropy()], -1)

    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        if self.continuous:
            return self.continuous.sample_and_log_prob(seed=key)
        return jnp.zeros((*self.most_entropy.shape, 0)), jnp.zeros_like(self.most_entropy)

    def _one_hot(self, values: jax.Array) -> jax.Array:
        return encode(spaces.MultiDiscrete([*self.choices]), values)


class SoftmaxActor(NamedTuple):
    r"""The parameters of the policy $\operatorname{softmax}(Q / \alpha)$, in place of an actor's.

    With one discrete entry that is the best actor, so none needs training.
    """

    critics: tuple[PyTree, ...]
    """These are the target critics, and $Q$ is their mean."""
    temperature: jax.Array


def mixed_policy(
    continuous: distrax.Distribution | None,
    logits: jax.Array,
    choices: Sequence[int],
    mask: jax.Array | None = None,
) -> MixedPolicy:
    r"""Join a policy over continuous entries `[..., C]` with `logits [..., N]` of discrete ones.

    $$\pi(c, d \mid s) = \pi(c \mid s) \prod_i \operatorname{softmax}(\text{logits}_i)_{d_i}$$

    Each discrete entry has one of the `choices` as its number of values. Those that a
    `mask [..., N]` forbids have probability 0. An entry with no legal value, as after an episode's
    last step, is not masked.
    """
    choices = tuple(choices)
    require(
        logits.shape[-1:] == (sum(choices),),
        f"The logits must have shape [..., {sum(choices)}], got {list(logits.shape)}.",
    )
    counts = jnp.broadcast_to(jnp.array(choices), (*logits.shape[:-1], len(choices)))
    if mask is not None:
        mask = jnp.broadcast_to(jnp.asarray(mask, bool), logits.shape)
        legal = jnp.diff(jnp.cumsum(mask, -1)[..., np.cumsum(choices) - 1], prepend=0)
        mask |= jnp.repeat(legal == 0, np.array(choices), -1)
        counts = jnp.where(legal > 0, legal, counts)
    discrete = for_space(spaces.MultiDiscrete([*choices]))(logits, mask=mask)
    return MixedPolicy(continuous, discrete, choices, jnp.log(counts).sum(-1))


def choice_loss(policy: MixedPolicy, values: jax.Array, temperature: ArrayLike) -> jax.Array:
    r"""Return the loss `[...]` that fits a policy's discrete entries to their `values [..., N]`.

    $$
    -\sum_i \sum_d p_i(d) \log \pi_i(d), \qquad p_i = \operatorname{softmax}(Q_i / \alpha)
    $$

    Each softmax covers one entry's legal values, and passes no gradient. SAC's own loss has the
    same optimum, but its gradient vanishes for a choice that the policy has ruled out, however good
    that turns out to be. This one's is $\pi_i - p_i$.
    """
    log_probs = policy.discrete.choice_log_probs()
    Shapes().check_tree("The policy's logits and the values", (log_probs, values), "..., N")
    is_legal = ~jnp.isneginf(log_probs)
    best = mixed_policy(None, values / temperature, policy.choices, is_legal).discrete
    target = jax.lax.stop_gradient(jnp.exp(best.choice_log_probs()))
    return -(target * jnp.where(is_legal, log_probs, 0)).sum(-1)


def choice_outputs(choices: Sequence[int]) -> int:
    """Return how many outputs M a critic needs for `choice_value`."""
    return 1 + sum(choices) + _has_table(choices) * math.prod(choices)


def choice_value(outputs: jax.Array, codes: jax.Array, choices: Sequence[int]) -> jax.Array:
    r"""Return the values `[...]` of discrete entries, from a critic's `outputs [..., M]`.

    $$Q(s, c, d) = V(s, c) + \sum_i A_i(s, c, d_i) + T(s, c, d_1, \ldots, d_k)$$

    The outputs are $V$, the $A_i$ for each value of each entry, and then a table $T$ with a number
    for each combination. The table is left out for one entry, and for over 256 combinations.

    The `codes [..., N]` are one-hot. The result is linear in each entry's code, so the
    probabilities of independent entries give the exact expectation of $Q$.
    """
    require(
        outputs.shape[-1:] == (choice_outputs(choices),) and codes.shape[-1:] == (sum(choices),),
        f"These choices take outputs [..., {choice_outputs(choices)}] and codes "
        f"[..., {sum(choices)}], got {list(outputs.shape)} and {list(codes.shape)}.",
    )
    features = [one := jnp.ones_like(codes[..., :1]), codes]
    if _has_table(choices):
        table = one
        for code in jnp.split(codes, np.cumsum(choices)[:-1], -1):
            table = jax.lax.collapse(table[..., None] * code[..., None, :], -2)
        features.append(table)
    return (outputs * jnp.concatenate(features, -1)).sum(-1)


def _has_table(choices: Sequence[int]) -> bool:
    return len(choices) > 1 and math.prod(choices) <= _MOST_COMBINATIONS
