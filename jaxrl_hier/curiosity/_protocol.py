"""What every exploration bonus provides, and the product of several."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxrl_hier.core import Metrics, PyTree, index, prefixed, select
from jaxrl_hier.core._axes import if_any
from jaxrl_hier.core._tracing import scan


class Bonus(Protocol):
    """Pure functions that reward transitions for being new. The state is a PyTree of arrays.

    Observations and actions are as the environment has them. `next_obs` is the observation before
    any reset. The scale of a bonus means nothing, as the agents normalise it. Three more methods
    are optional:

    - `observe(state, obs) -> state` measures observations before they are first scored. An agent
      may discard the result, so `update` must measure them too.
    - `begin(state, obs) -> memory` starts one episode's memory from its first observation.
    - `visit(state, memory, obs, action, next_obs) -> (memory, factor)` takes one step of that
      episode. The step's bonus is its `reward` times this scalar.

    With the last two a bonus is *episodic*. A factor depends on the episode's history, so it is
    computed once, in order, whereas a replay agent computes `reward` anew at every draw.
    """

    def init(self, key: jax.Array) -> PyTree:
        """Return a new state."""

    def reward(self, state: PyTree, obs: PyTree, action: PyTree, next_obs: PyTree) -> jax.Array:
        """Return the lifelong bonus `[...]` of transitions with any leading axes."""

    def update(
        self, state: PyTree, obs: PyTree, action: PyTree, next_obs: PyTree, key: jax.Array
    ) -> tuple[PyTree, Metrics]:
        """Learn from transitions with any leading axes. Metrics are scalars."""


def is_episodic(bonus: Bonus) -> bool:
    """Tell whether a bonus has a memory for each episode."""
    if isinstance(bonus, Product):
        return any(map(is_episodic, bonus.bonuses.values()))
    return hasattr(bonus, "visit")


def episodic_factors(
    bonus: Bonus,
    state: PyTree,
    memory: PyTree,
    obs: PyTree,
    action: PyTree,
    next_obs: PyTree,
    *,
    first: jax.Array,
) -> tuple[PyTree, jax.Array]:
    """Follow a rollout `[T, B, ...]`, and return the new `memory [B, ...]` and factors `[T, B]`.

    Where `first [T, B]` is true, `obs` begins an episode, and the memory begins anew. So an
    episode's last step is scored on its true last observation, before anything is forgotten. A
    `memory` of None begins at the first step.
    """
    begin = jax.vmap(bonus.begin, (None, 0))  # type: ignore[attr-defined]
    visit = jax.vmap(bonus.visit, (None, 0, 0, 0, 0))  # type: ignore[attr-defined]

    def step(memory: PyTree, inputs: PyTree) -> tuple[PyTree, jax.Array]:
        first, obs, action, next_obs = inputs
        memory = if_any(first, lambda: select(first, begin(state, obs), memory), memory)
        memory, factor = visit(state, memory, obs, action, next_obs)
        return memory, factor.astype(jnp.float32)

    if memory is None:
        memory = begin(state, index(obs, 0))
    return scan(step, memory, (first, obs, action, next_obs))


class ProductState(NamedTuple):
    """The state of a `Product`."""

    states: dict[str, PyTree]
    """This holds each bonus's own state, under its name."""


class Product:
    """The product of named bonuses, such as `Product(episodic=E3B(...), lifelong=RND(...))`.

    It has all the optional methods of a `Bonus`. Henaff et al. 2023 (arXiv:2306.03236) find that
    such a product serves both tasks whose layout changes and tasks whose layout stays.
    """

    def __init__(self, **bonuses: Bonus) -> None:
        self.bonuses = bonuses

    def init(self, key: jax.Array) -> ProductState:
        keys = jax.random.split(key, len(self.bonuses))
        pairs = zip(self.bonuses.items(), keys, strict=True)
        return ProductState({name: bonus.init(key) for (name, bonus), key in pairs})

    def reward(
        self, state: ProductState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        product = jnp.ones(())
        for name, bonus in self.bonuses.items():
            product *= bonus.reward(state.states[name], obs, action, next_obs)
        return product

    def update(
        self, state: ProductState, obs: PyTree, action: PyTree, next_obs: PyTree, key: jax.Array
    ) -> tuple[ProductState, Metrics]:
        """Train each bonus. If there are several, their metrics start with their names."""
        states: dict[str, PyTree] = {}
        metrics: Metrics = {}
        for i, (name, bonus) in enumerate(self.bonuses.items()):
            own_key = jax.random.fold_in(key, i)
            states[name], own = bonus.update(state.states[name], obs, action, next_obs, own_key)
            metrics |= prefixed(name, own) if len(self.bonuses) > 1 else own
        return ProductState(states), metrics

    def observe(self, state: ProductState, obs: PyTree) -> ProductState:
        observed = {
            name: bonus.observe(state.states[name], obs)
            for name, bonus in self.bonuses.items()
            if hasattr(bonus, "observe")
        }
        return ProductState(state.states | observed)

    def begin(self, state: ProductState, obs: PyTree) -> dict[str, PyTree]:
        return {
            name: bonus.begin(state.states[name], obs)  # type: ignore[attr-defined]
            for name, bonus in self.bonuses.items()
            if is_episodic(bonus)
        }

    def visit(
        self,
        state: ProductState,
        memory: dict[str, PyTree],
        obs: PyTree,
        action: PyTree,
        next_obs: PyTree,
    ) -> tuple[dict[str, PyTree], jax.Array]:
        memories, product = {}, jnp.ones(())
        for name, own in memory.items():
            visit = self.bonuses[name].visit  # type: ignore[attr-defined]
            memories[name], factor = visit(state.states[name], own, obs, action, next_obs)
            product *= factor
        return memories, product
