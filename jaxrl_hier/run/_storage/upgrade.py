"""How the settings that an earlier release stored become today's."""

from jaxrl_hier.core._settings import Settings, flatten, merge

_MOVED = {"agent.samples_when_greedy": "eval.sample"}


def upgraded(stored: Settings) -> Settings:
    """Return settings, from a run or from a file, as they are spelled now."""
    return merge({_MOVED.get(key, key): value for key, value in flatten(stored)})
