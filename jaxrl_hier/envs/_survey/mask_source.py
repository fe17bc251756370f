"""Finding out in which of the three ways a task gives its action mask."""

from collections.abc import Mapping
from typing import Any

import jax
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.envs._adapters.nested import visit
from jaxrl_hier.envs._adapters.wrappers import Checked
from jaxrl_hier.envs._checks import as_info, split_jax_reset
from jaxrl_hier.envs._interface import JaxEnv
from jaxrl_hier.envs._masks import WITHOUT_MASKS, Source
from jaxrl_hier.envs._ready_made import StandIn


def find_source(env: Checked, jax_env: JaxEnv | None, *, in_info: bool | None) -> Source | None:
    """Return where the mask is, if there is one. Unless `in_info` is known, that can take a reset.

    A `jax_env`, which is all that is inside `env`, is only traced.
    """
    if isinstance(space := env.observation_space, spaces.Dict) and ACTION_MASK in space.spaces:
        return "observation"
    if env.mask_method:
        return "method"
    if in_info is None:
        in_info = _has_mask_in_info(env, jax_env)
    return "info" if in_info else None


def _has_mask_in_info(env: Checked, jax_env: JaxEnv | None) -> bool:
    found: list[bool] = []

    def look(obs: Any, info: Any) -> None:
        infos = info if isinstance(info, list) and info else [info]  # A vector's may be a list.
        found.append(as_info(infos[0]).get(ACTION_MASK) is not None)
        require(
            found[0] or not (isinstance(obs, Mapping) and ACTION_MASK in obs),
            'The observation has an "action_mask" that its observation_space does not list. Add it '
            f"there. {WITHOUT_MASKS}",
        )

    if jax_env:
        jax.eval_shape(
            lambda x: look(*split_jax_reset(jax_env.reset(x))[1:]), jax.random.PRNGKey(0)
        )
    elif isinstance(inner := env.unwrapped, StandIn):
        with inner.watching():
            look(*inner.vector.reset(seed=0))
        require(
            found[0] or not any(visit(inner.vector, _has_method)),
            "A VectorEnv cannot give its masks by action_masks(). Put them in the observation or "
            f"in info, or name the single environment and use env.workers. {WITHOUT_MASKS}",
        )
    else:
        look(*env.reset_with_info(seed=0))
    return found[0]


def _has_method(layer: Any) -> bool:
    return callable(getattr(layer, "action_masks", None))
