"""Further terms of the actor's and the critics' losses, and the built-in penalties."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl_hier._settings.bounds import (
    Checked,
    StepsOrZero,
)
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier.actor_critic._constraint import policy_constraint
from jaxrl_hier.core import Bounds, Metrics, PyTree, Transition, key_for
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.core._terms import Terms, add_terms

ACTOR_OBJECTIVES = Terms("actor_objectives", "loss")
CRITIC_OBJECTIVES = Terms("critic_objectives", "loss")


@dataclasses.dataclass(frozen=True)
class Actor:
    """The actor, as an `ActorObjective` receives it. Gradients reach only its parameters."""

    model: Any
    """This is the `TD3Model` or the `SACModel`."""
    params: PyTree
    greedy: jax.Array
    """`[B, A]`: the greedy actions in the batch's states, inside the box."""
    action: jax.Array
    """`[B, A]`: the actions that the loss evaluates. SAC samples them, and TD3's are the greedy
    ones."""
    critics: Callable[[PyTree, jax.Array], jax.Array]
    """`(obs, action) -> [critics, B]`: the values of the critics from which the actor learns."""

    @property
    def bounds(self) -> Bounds:
        """The box of actions."""
        return self.model.bounds

    def __call__(self, obs: PyTree) -> jax.Array:
        """Return the greedy actions `[B, A]`, inside the box."""
        return self.model.actor(self.params, obs)


@dataclasses.dataclass(frozen=True)
class Critics:
    """The critics, as a `CriticObjective` receives them. Gradients reach only their parameters."""

    model: Any
    """This is the `TD3Model` or the `SACModel`."""
    params: Sequence[PyTree]
    values: jax.Array
    """`[critics, B]`: the values of the batch's states and actions."""
    target: jax.Array
    """`[B]`: the TD target, which passes no gradient."""
    actor: Callable[[PyTree], jax.Array]
    """`obs -> [B, A]`: the actor's greedy actions."""

    @property
    def bounds(self) -> Bounds:
        """The box of actions."""
        return self.model.bounds

    def __call__(self, obs: PyTree, action: jax.Array) -> jax.Array:
        """Return each critic's values, `[critics, B]`."""
        return critic_values(self.model, self.params, obs, action)


class ActorObjective(Protocol):
    """One further term of the actor's loss. A dataclass's fields are its settings."""

    def loss(self, actor: Actor, batch: Transition, key: jax.Array) -> tuple[jax.Array, Metrics]:
        """Return a scalar for a `batch [B]`, and scalar metrics."""


class CriticObjective(Protocol):
    """One further term of the critics' loss. A dataclass's fields are its settings."""

    def loss(
        self, critics: Critics, batch: Transition, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return a scalar for a `batch [B]`, and scalar metrics."""


@dataclasses.dataclass(frozen=True)
class ActionNorm(ActorObjective):
    """The Euclidean norm of the whole batch of greedy actions."""

    def loss(self, actor: Actor, batch: Transition, key: jax.Array) -> tuple[jax.Array, Metrics]:
        return optax.safe_norm(actor.greedy, 0.0), {}


@dataclasses.dataclass(frozen=True)
class ActionSaturation(ActorObjective):
    """The mean square of the actor's output before its tanh, which keeps that from saturating."""

    def loss(self, actor: Actor, batch: Transition, key: jax.Array) -> tuple[jax.Array, Metrics]:
        unsquashed = jnp.arctanh((1 - 1e-6) * actor.bounds.to_unit(actor.greedy).clip(-1, 1))
        return jnp.mean(unsquashed**2), {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActionL1(Checked, ActorObjective):
    """The mean L1 norm of a greedy action."""

    start: StepsOrZero = 0
    """The norm leaves out this many leading entries of the action."""

    def loss(self, actor: Actor, batch: Transition, key: jax.Array) -> tuple[jax.Array, Metrics]:
        return jnp.abs(actor.greedy[:, self.start :]).sum(-1).mean(), {}


@dataclasses.dataclass(frozen=True)
class PolicyConstraint(ActorObjective):
    """The mean `policy_constraint` toward the batch's actions, with one half-width as its std.

    If the observations flag some rows as `imagined`, those count as 0. Their actions are the
    actor's own draws, so that a pull toward them would only shrink its variance.
    """

    def loss(self, actor: Actor, batch: Transition, key: jax.Array) -> tuple[jax.Array, Metrics]:
        own, stored = actor.bounds.to_unit(actor.action), actor.bounds.to_unit(batch.action)
        return _mean_of_real(policy_constraint(own, stored, 1), batch), {}


@dataclasses.dataclass(frozen=True)
class Cloning(ActorObjective):
    r"""The cloning term of TD3+BC (Fujimoto and Gu 2021, arXiv:2106.06860), on a `batch [B]`.

    $$\operatorname{sg}(\mathbb{E} |Q(s, \pi(s))|) \; \mathbb{E} \left[ (\pi(s) - a)^2 \right]$$

    Actions are measured within ±1, and the mean is also over their entries. The paper divides the
    value by the first factor, so this term's scale is its $1 / \alpha$. A discrete entry has its
    cross-entropy in place of the square. Imagined rows count as 0, as in `PolicyConstraint`.
    """

    def loss(self, actor: Actor, batch: Transition, key: jax.Array) -> tuple[jax.Array, Metrics]:
        own, stored = actor.bounds.to_unit(actor.greedy), actor.bounds.to_unit(batch.action)
        errors, entries = (own - stored) ** 2, own.shape[-1]
        policy: Any = getattr(actor.model, "policy", lambda *_: None)(actor.params, batch.obs)
        if choices := getattr(policy, "choices", ()):
            codes = np.s_[:, -sum(choices) :]
            surprise = jnp.where(stored[codes] > 0, -policy.discrete.choice_log_probs(), 0)
            errors, entries = errors.at[codes].set(surprise), entries - sum(choices) + len(choices)
        error = _mean_of_real(errors.sum(-1) / entries, batch)
        size = jnp.abs(jax.lax.stop_gradient(actor.critics(batch.obs, actor.action))).mean()
        return size * error, {"error": error}


def _mean_of_real(losses: jax.Array, batch: Transition) -> jax.Array:
    imagined = getattr(batch.obs, "imagined", None)
    return (losses if imagined is None else losses * ~imagined).mean()


def critic_values(
    model: Any, critics: Sequence[PyTree], obs: PyTree, action: jax.Array
) -> jax.Array:
    """Return the values `[critics, B]` of actions `[B, A]`."""
    shapes = Shapes()
    shapes.check("the actions", action, "B, A")
    values = [model.critic(params, obs, action) for params in critics]
    for value in values:
        shapes.check("The critic's output", value, "B")
    return jnp.stack(values)


def add_objectives(
    loss: jax.Array,
    terms: Terms,
    entries: Mapping[str, Settings],
    networks: Any,
    batch: PyTree,
    key: jax.Array,
) -> tuple[jax.Array, Metrics]:
    """Add each entry's scale times its term's `loss(networks, batch, key)` to a loss.

    Each term has a key of its own, and its metrics stand under `section/name`.
    """
    names = {f"{terms.section}/{name}": name for name in entries}

    def loss_of(metric: str) -> tuple[jax.Array, Metrics]:
        term = terms.make(names[metric], entries[names[metric]])
        return term.loss(networks, batch, key_for(key, metric))

    return add_terms(loss, {x: entries[name]["scale"] for x, name in names.items()}, loss_of)
