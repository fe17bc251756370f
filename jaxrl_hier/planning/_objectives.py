"""What a planning objective is given, what it provides, and the two general ones."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree
from jaxrl_hier.planning._scoring import discounted_return


class Imagined(NamedTuple):
    """One candidate plan of H steps, as each of M ensemble members imagines it. M may be 1."""

    obs: PyTree
    """The present observation, as the environment gave it."""
    actions: jax.Array
    """`[H, A]`, within ±1 or one-hot."""
    states: jax.Array
    """`[H, M, F]`: the prior's mean and the belief, after each action."""
    predict: Callable[[str], jax.Array]
    """`head's name -> [H, M, ...]`. Rewards, values and signals are in the task's units."""
    continues: jax.Array | float = 1.0
    """`[H, M]`: the probability that the task goes on after each step."""
    discount: float = 1.0
    terminal_value: jax.Array | float = 0.0
    """`[M]`: the value of the last state."""
    reward_unit: jax.Array | float = 1.0
    """The standard deviation of the rewards seen so far."""

    def total(self, rewards: jax.Array, terminal_value: jax.Array | float = 0.0) -> jax.Array:
        """Return the mean over members of the `discounted_return` of `rewards [H, M]`."""
        settings = {"discount": self.discount, "terminal_value": terminal_value}
        return discounted_return(rewards, self.continues, **settings).mean()


class PlanObjective(Protocol):
    """One term of a plan's score. A dataclass's fields are its settings.

    It may also have `bias(obs) -> [A] or None`, which is added to the first mean at every step.
    For a categorical search it is added to the logits. A class attribute `needs` may list what the
    agent must have: "continuous actions", "calibrated rewards" or "an ensemble". If it has a method
    `for_evaluation()`, the objective that this returns takes its place in greedy episodes.
    """

    def score(self, imagined: Imagined) -> jax.Array:
        """Return a scalar. Higher is better."""


@dataclasses.dataclass(frozen=True)
class Return(PlanObjective):
    """The discounted rewards and the terminal value, divided by the rewards' standard deviation."""

    def score(self, imagined: Imagined) -> jax.Array:
        total = imagined.total(imagined.predict("reward"), imagined.terminal_value)
        return total / imagined.reward_unit


@dataclasses.dataclass(frozen=True)
class Disagreement(PlanObjective):
    """The sum over steps of the members' population variance, averaged over a state's entries."""

    needs = ("an ensemble",)

    def score(self, imagined: Imagined) -> jax.Array:
        return jnp.var(imagined.states, 1).mean(-1).sum()
