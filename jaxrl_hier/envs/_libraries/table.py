"""The libraries of JAX environments that `--env LIBRARY:NAME` can name. None is a requirement."""

import importlib
from collections.abc import Callable
from typing import Any

from jaxrl_hier._errors import UsageError
from jaxrl_hier.envs._interface import JaxEnv
from jaxrl_hier.envs._libraries.brax import Brax, make_brax, make_playground
from jaxrl_hier.envs._libraries.gymnax import Gymnax, make_gymnax
from jaxrl_hier.envs._libraries.xland import make_xland

LIBRARIES: dict[str, tuple[Callable[[Any, str, dict[str, Any]], JaxEnv], str]] = {
    # gymnax 1.1 would hold back Gymnasium and JAX.
    "gymnax": (make_gymnax, "seaborn && pip install --no-deps gymnax"),
    "xminigrid": (make_xland, "xminigrid"),
    "brax": (make_brax, "brax"),
    "mujoco_playground": (make_playground, "playground"),
}
"""Each module has a maker `(module, name, keywords)`, and what to give pip."""


def make_from_library(module: str, name: str, kwargs: dict[str, Any]) -> JaxEnv:
    make, packages = LIBRARIES[module]
    try:
        library = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"This needs {error.name}. Run: pip install {packages}") from None
    return make(library, name, kwargs)


def with_time_limit(env: JaxEnv, limit: int | None) -> JaxEnv:
    """Tell a library of a limit beyond its own, past which its steps would make no sense."""
    if limit and isinstance(env, Brax | Gymnax) and limit > (env.max_episode_steps or limit):
        env._lengthen(limit)
    return env
