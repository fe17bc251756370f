"""`MPC` for a loop of NumPy arrays."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier.core import PyTree
from jaxrl_hier.planning._mpc import MPC, MPCInfo, MPCState


class Controller:
    """An `MPC` with its state and its random key. Call it with a state, and it gives the action.

    Attributes:
        info: the `MPCInfo` of the latest decision.
    """

    def __init__(self, mpc: MPC, *, seed: int = 0) -> None:
        def act(state: MPCState, key: jax.Array, x: PyTree, args: Any, kwargs: Any) -> PyTree:
            key, own = jax.random.split(key)
            return *mpc.act(state, x, own, *args, **kwargs), key

        self._mpc, self._act, self._key = mpc, jax.jit(act), jax.random.PRNGKey(seed)
        self.reset()

    def reset(self, last_action: ArrayLike | None = None) -> None:
        """Forget the plan, as at the start of an episode. See `MPC.init`."""
        self._state = self._mpc.init(last_action)
        self.info: MPCInfo | None = None

    def __call__(self, x: PyTree, /, *args: PyTree, **kwargs: PyTree) -> np.ndarray:
        """Return the action `[A]`. The further arguments are those of `MPC.act`."""
        action, self._state, self.info, self._key = self._act(
            self._state, self._key, x, args, kwargs
        )
        return np.array(action)
