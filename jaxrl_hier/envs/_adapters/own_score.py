"""Refuses the wrappers under which a score would not be the task's own."""

import dis
import inspect
import re
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorObservationWrapper, VectorRewardWrapper, VectorWrapper

from jaxrl_hier._errors import require
from jaxrl_hier.envs._adapters.families.atari import fault_of_vector
from jaxrl_hier.envs._adapters.nested import attributes, has_class, visit

_SPREAD_WORDS = {"var", "variance", "std", "sigma", "m2", "rms", "sq", "sumsq", "square", "squares"}
_OTHER_WORDS = {"mean", "mu", "avg", "sum", "count", "n", "min", "max", "low", "high", "scale"}
_REWARD_WORDS = {"reward", "rewards", "rew", "return", "returns", "ret"}


def require_own_score(env: gymnasium.Env | VectorEnv) -> None:
    fault = next(filter(None, visit(env, _fault, held=True)), None)
    require(not fault, str(fault))


def _fault(layer: Any) -> str | None:
    name, statistics = type(layer).__name__, _running_statistics(layer)
    is_frozen = not getattr(layer, "update_running_mean", True)
    if statistics and _is_about_rewards(layer, statistics):
        return (
            f"{name} scales rewards by their statistics, so no score would be the task's own. "
            "Remove the wrapper. The built-in agents need no such scaling."
        )
    if statistics and not is_frozen:
        return (
            f"{name} keeps running statistics that are not saved with the run, so evaluation, a "
            "resumed run and a loaded policy would see other values than training did. Remove the "
            "wrapper, since the built-in agents normalise for themselves, or give it fixed "
            "statistics with update_running_mean = False."
        )
    if has_class(layer, "ActionBonus", "PositionBonus", "StateBonus"):
        return (
            f"{name} adds a bonus from counts of visits, so no score would be the task's own. "
            "Remove the wrapper, and use an agent with a bonus, such as ppo-explore."
        )
    if getattr(layer, "terminal_on_life_loss", False) or has_class(layer, "EpisodicLifeEnv"):
        return (
            f"{name} ends an episode when a life is lost, so no score would be a whole game's. "
            "Remove the wrapper, or make it with terminal_on_life_loss=False."
        )
    if has_class(layer, "ClipReward", "ClipRewardEnv") and any(visit(layer, _is_atari_game)):
        return f"{name} clips rewards, so no score would be the game's own. Remove the wrapper."
    return fault_of_vector(layer)


def _running_statistics(layer: Any) -> list[str]:
    """Return the names under which a layer updates moments, as Gymnasium's normalisers do.

    A simulator's own state may have any name, so only what it holds is judged, and by its class.
    """
    held = [x for x in attributes(layer) if not isinstance(x[1], gymnasium.Env | VectorEnv)]
    if not isinstance(layer, gymnasium.Wrapper | VectorWrapper):
        return [name for name, x in held if has_class(x, "RunningMeanStd")]
    held += [(f"{outer}_{name}", x) for outer, owner in held for name, x in attributes(owner)]
    kinds = {(name, type(x)) for name, x in held}
    holders = [name for name, kind in kinds if kind.__name__ == "RunningMeanStd" or _updated(kind)]
    return [*_updated(type(layer)), *holders]


def _updated(cls: type) -> tuple[str, ...]:
    """Return the statistics that a class assigns to in use, and not only when it is set up.

    They must include a spread and one more, unless the class calls itself a normaliser.
    """
    names = {
        str(instruction.argval)
        for base in cls.__mro__
        for name, method in vars(base).items()
        if inspect.isfunction(method) and not _words(name) & {"init", "load", "set", "setstate"}
        for instruction in dis.get_instructions(method)
        if instruction.opname == "STORE_ATTR"
    }
    statistics = tuple(x for x in names if _words(x) & (_SPREAD_WORDS | _OTHER_WORDS))
    has_spread = any(_words(x) & _SPREAD_WORDS for x in statistics)
    is_normaliser = re.search("(?i)normali[sz]|standardi[sz]|whiten|running", cls.__name__)
    return statistics if is_normaliser or (has_spread and len(statistics) > 1) else ()


def _is_about_rewards(layer: Any, statistics: list[str]) -> bool:
    if isinstance(layer, gymnasium.ObservationWrapper | VectorObservationWrapper):
        return False
    return isinstance(layer, gymnasium.RewardWrapper | VectorRewardWrapper) or bool(
        _words("_".join([type(layer).__name__, *statistics])) & _REWARD_WORDS
    )


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z\d]*", name)}


def _is_atari_game(layer: Any) -> bool:
    return has_class(layer, "AtariEnv", "AtariVectorEnv")
