"""A run's learned model, as pure functions in the units of its data."""

import os

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.agents._parts.actions import Actions
from jaxrl_hier.agents._parts.inspection import as_arrays
from jaxrl_hier.core import Dynamics, EnvSpec, PyTree
from jaxrl_hier.run._analysis.load import open_run
from jaxrl_hier.run._engine.build import column_names


class Model:
    """Pure functions of one state, for `jit`, `vmap` and `planning.MPC`. `load_model` makes it.

    A state is a PyTree, which `predict` reads. An action is a flat vector: its continuous entries
    in the data's units, and then a one-hot code for each discrete entry.

    Attributes:
        names: the name of each entry of what `predict` returns.
        actions: the keywords `low`, `high` and `num_actions`, as far as `MPC` needs them.
    """

    def __init__(self, dynamics: Dynamics, spec: EnvSpec, names: list[str]) -> None:
        self._dynamics, self._spec, self.names = dynamics, spec, names
        self._actions = own = Actions(spec.action_space)
        center, half_width = (np.asarray(x)[: own.continuous] for x in own.bounds)
        box = {"low": center - half_width, "high": center + half_width}
        self.actions = own.domain | (box if own.continuous else {})
        self._observe = jax.jit(dynamics.observe)

    def encode(self, obs: PyTree, state: PyTree = None, action: PyTree = None) -> PyTree:
        """Return the state at an observation.

        A model with a memory also needs the last `state` and the `action` since, except as an
        episode begins.
        """
        require((state is None) == (action is None), "Give both state and action, or neither.")
        obs, leading = as_arrays("obs", self._spec.observation_space, obs)
        require(not leading, f"encode takes one observation, not {[*leading]}. Use jax.vmap.")
        return self._observe(state, None if action is None else self._flat(action), obs)

    def step(
        self, state: PyTree, action: jax.Array, key: jax.Array | None = None
    ) -> tuple[PyTree, jax.Array, jax.Array]:
        """Return the next state, the reward and the probability of going on. It draws nothing."""
        return self._dynamics.step(state, self._flat(action))

    def predict(self, state: PyTree) -> jax.Array:
        """Return the observation that a state stands for, as a vector of the `names`."""
        return self._dynamics.predict(state)

    def disagreement(self, state: PyTree) -> jax.Array:
        """Return the ensemble's spread on the step to a state, over that of `planner.support`.

        Above 1, the data has seen little like that step. With no ensemble, this is 0.
        """
        return self._dynamics.disagreement(state)

    def _flat(self, action: PyTree) -> jax.Array:
        action, size = jnp.atleast_1d(jnp.asarray(action, jnp.float32)), self._actions.size
        require(action.shape == (size,), f"An action must be [{size}], got {[*action.shape]}.")
        return action


def load_model(
    run: str | os.PathLike[str], checkpoint: str | int = "last", *, trust: bool = False
) -> Model:
    """Load the model that a run has fitted or trained. The other arguments are `load_run`'s."""
    config, spec, agent, restored = open_run(run, checkpoint, trust=trust, acts=False)
    dynamics: PyTree = getattr(agent, "dynamics", lambda _: None)(jax.device_put(restored.tree))
    require(
        dynamics,
        f"{run} has no model of its observations. value-plan and planet learn one, from vectors.",
    )
    return Model(dynamics, spec, column_names(config, dynamics.space))
