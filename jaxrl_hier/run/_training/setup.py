"""How a run is set up: from a caller's arguments to its settings, and from those to its loop."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium

from jaxrl_hier._errors import UsageError
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier._settings.references import portable
from jaxrl_hier.core import Agent
from jaxrl_hier.envs._vector import VectorEnv
from jaxrl_hier.run._config.effects import require_effects
from jaxrl_hier.run._config.schema import (
    NO_ENV,
    RunConfig,
    check,
    fitting_of,
    is_complete,
    preset_settings,
    preset_under,
)
from jaxrl_hier.run._datasets.read import read_dataset, with_repeat_of_data
from jaxrl_hier.run._engine.build import frozen_fields, make_agent, make_vector_env, with_goal_info
from jaxrl_hier.run._engine.devices import require_fits
from jaxrl_hier.run._engine.loop import Loop
from jaxrl_hier.run._fitting.loop import NoEnvs
from jaxrl_hier.run._fitting.setup import Fit, set_up_fit
from jaxrl_hier.run._logs.source import as_setting, read_log
from jaxrl_hier.run._storage.folder import RunFolder, read_config_file
from jaxrl_hier.run._storage.trust.facts import claim


class Explicit(NamedTuple):
    """What a caller lays over a preset."""

    preset: str
    settings: Settings
    asked: Settings
    """Each of these must have an effect. They leave out a `config.yaml`, which lists all."""
    held: Any = None
    """This is the data, if it was passed as arrays or as a DataFrame."""

    def new_config(self) -> RunConfig:
        """Return the settings of a run that has no folder."""
        config = check(preset_under(self.preset, self.settings))
        return with_goal_info(config.with_mask_in_info(None))


def explicit_settings(
    preset: str | type,
    file: str | os.PathLike[str] | None,
    settings: Mapping[str, Any] | None,
    *,
    trust: bool = False,
    **named: Any,
) -> Explicit:
    """Lay the arguments that were given by name over the settings, and those over a file's."""
    named["data"], held = as_setting(named.get("data"))
    given = [settings or {}, {key: value for key, value in named.items() if value is not None}]
    claim(merge(*given))
    name = portable(preset)
    written = merge(read_config_file(file, name, trust=trust) if file else {})
    explicit = with_repeat_of_data(merge(written, *given))
    asked = merge(*given) if is_complete(written) else explicit
    return Explicit(name, merge(_sizes_of_start(name, explicit), explicit), asked, held)


def _sizes_of_start(preset: str, explicit: Settings) -> Settings:
    """Return the sizes that a fit has given its networks, for a run that starts from it."""
    start = explicit.get("init_from")
    with contextlib.suppress(UsageError):  # The start is refused when it is loaded.
        stored = isinstance(start, dict) and RunFolder(str(start.get("run"))).settings()
        own = merge(preset_settings(preset))
        if stored and stored.get("fit") and stored["agent"]["id"] == own["agent"]["id"]:
            fitting = fitting_of(own)
            sizes = {name: x for name, x in flatten(stored["agent"]) if name in fitting.sizes}
            return {"agent": sizes} | ({"init_from.parts": fitting.parts} if fitting.parts else {})
    return {}


class Setup(NamedTuple):
    envs: VectorEnv
    loop: Loop
    data_digest: str | None
    fit: Fit | None = None


def set_up(
    config: RunConfig,
    stack: contextlib.ExitStack,
    explicit: Explicit | None,
    *,
    seeds: int = 1,
    shared: gymnasium.Env | None = None,
    held: Any = None,
) -> Setup:
    """Make a run's environments, its agent and their loop. Refuse what is `explicit` in vain."""
    if config.fit:
        own = None if config.env.id == NO_ENV else open_envs(config, stack, shared)
        fit = set_up_fit(config, held, own.spec if own else None)
        if explicit:
            require_effects(explicit.preset, explicit.asked, config, fit.loop.agent)
        return Setup(own or NoEnvs(fit.loop.spec), fit.loop, fit.data_digest, fit)  # type: ignore[arg-type]
    envs = open_envs(config, stack, shared)
    agent = make_agent(config, envs.spec)
    if explicit:
        require_effects(explicit.preset, explicit.asked, config, agent)
    return make_loop(config, agent, envs, seeds, held)


def open_envs(
    config: RunConfig, stack: contextlib.ExitStack, shared: gymnasium.Env | None = None
) -> VectorEnv:
    """Make the environments for training, which the stack closes. A `shared` one is the first."""
    parts = config.agent.get("state_parts")
    envs = make_vector_env(config.env, config.env.num_envs, state_parts=parts, shared=shared)
    return stack.enter_context(contextlib.closing(envs))


def make_loop(
    config: RunConfig, agent: Agent, envs: VectorEnv, seeds: int = 1, held: Any = None
) -> Setup:
    """Make the loop with the run's dataset, unless this many seeds would not fit in memory."""
    dataset = read_dataset(config, agent, envs.spec, read_log(config, held))
    loop = Loop(agent, envs, frozen_fields(config, agent), dataset.steps)
    require_fits(loop.shapes(), seeds if loop.pure else 1)
    return Setup(envs, loop, dataset.digest)
