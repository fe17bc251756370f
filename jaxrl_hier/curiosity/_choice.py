"""The bonus that some settings name."""

import dataclasses
from collections.abc import Callable

import jax
from gymnasium import Space

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core import PyTree, Reference, batched_zeros, resolve, zeros
from jaxrl_hier.curiosity._bonus import Curiosity
from jaxrl_hier.curiosity._config import FORWARD_KINDS, CuriosityConfig
from jaxrl_hier.curiosity._e3b import E3B
from jaxrl_hier.curiosity._first_visit import FirstVisit
from jaxrl_hier.curiosity._protocol import Bonus, Product, episodic_factors, is_episodic
from jaxrl_hier.curiosity._rnd import RND, NovelD

_CLASSES: dict[str, Callable[..., Bonus]] = {
    "rnd": RND,
    "noveld": NovelD,
    "e3b": E3B,
    "first_visit": FirstVisit,
}


def make_bonus(
    observation_space: Space, action_space: Space, config: CuriosityConfig
) -> Curiosity | Product:
    """Return the `bonus` that the settings name, multiplied by any that `times` names."""
    spaces = observation_space, action_space

    def one(kind: Reference) -> Bonus:
        if kind in FORWARD_KINDS:
            members = config.members if kind == "disagreement" else CuriosityConfig.members
            own = dataclasses.replace(config, bonus=kind, times=None, kwargs={}, members=members)
            return Curiosity(*spaces, own)
        if isinstance(kind, str) and kind in _CLASSES:
            return _CLASSES[kind](*spaces, config)
        return _users_bonus(kind, *spaces, config.kwargs)

    if config.bonus in FORWARD_KINDS and not config.times:
        return Curiosity(*spaces, config)
    kinds = {"bonus": config.bonus, "times": config.times}
    return Product(**{name: one(kind) for name, kind in kinds.items() if kind})


def _users_bonus(
    reference: Reference, observation_space: Space, action_space: Space, kwargs: dict[str, PyTree]
) -> Bonus:
    """Build a user's bonus, and trace it on a small rollout so that a fault shows at once."""
    name, make = f"The bonus {getattr(reference, '__name__', reference)}", resolve(reference)
    try:
        bonus = make(observation_space, action_space, **kwargs)
    except TypeError as error:
        raise UsageError(
            f"{name} is built with the observation space, the action space and curiosity.kwargs, "
            f"but {error}."
        ) from error
    needed = ["init", "reward", "update"]
    needed += ["begin", "visit"] * (hasattr(bonus, "begin") or hasattr(bonus, "visit"))
    missing = [method for method in needed if not hasattr(bonus, method)]
    require(not missing, f"{name} has no method {' or '.join(missing)}.")

    def trace(key: jax.Array) -> None:
        obs, action, first = batched_zeros(
            (zeros(observation_space), zeros(action_space), True), 2, 3
        )
        state = bonus.init(key)
        results = {"reward": bonus.reward(state, obs, action, obs)}
        if is_episodic(bonus):
            results["visit"] = episodic_factors(bonus, state, None, obs, action, obs, first=first)[
                1
            ]
        for method, result in results.items():
            require(
                getattr(result, "shape", None) == first.shape,
                f"{name} must give one number for each transition in {method}. For leading axes "
                f"{first.shape} it gives {getattr(result, 'shape', result)}.",
            )

    jax.eval_shape(trace, jax.random.PRNGKey(0))
    return bonus
