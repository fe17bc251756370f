"""A run's settings: their types, and how layers of them merge into one checked whole."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import pydantic

from jaxrl_hier._errors import (
    UsageError,
    require,
    require_non_negative,
    require_positive,
    suggestion,
)
from jaxrl_hier.core._references import is_reference, portable, resolve
from jaxrl_hier.run._presets import PRESETS

Settings = dict[str, Any]
_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvConfig:
    """The environment."""

    id: str
    """A Gymnasium id, or a class or factory as `module:name` or `file.py:name`."""
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Its keyword arguments."""
    time_limit: int | None = None
    """Steps after which an episode is truncated. None keeps the environment's own limit."""
    copies: int = 1
    """Copies that collect side by side."""

    def __post_init__(self) -> None:
        require_positive(self, "time_limit", "copies")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """Greedy episodes, during training and at its end."""

    every: int = 5_000
    """Steps between two evaluations. 0 evaluates at the end only."""
    episodes: int = 10
    """Episodes in each, for every target if the environment names targets. 0 turns them off."""
    max_steps: int = 10_000
    """Where an episode is cut if the environment has no time limit."""
    metrics: dict[str, str] = dataclasses.field(default_factory=dict)
    """Functions `episode -> number` by name, where an episode is a `Step` of `[T, ...]`."""

    def __post_init__(self) -> None:
        require_non_negative(self, "every", "episodes")
        require_positive(self, "max_steps")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Everything that defines a run."""

    seed: int = 0
    """Decides every random draw."""
    steps: int = 100_000
    """Environment steps over all copies, rounded up to whole rollouts."""
    log_every: int = 1_000
    """Steps between two rows of metrics."""
    checkpoint_seconds: float = 45.0
    """Time between two checkpoints. It grows if saving would take over 5% of the time."""
    video: bool = False
    """End by filming greedy episodes."""
    env: EnvConfig
    eval: EvalConfig = EvalConfig()
    agent: dict[str, Any]
    """The agent's `id`, a `module:name` or `file.py:name`, and its own settings."""

    def __post_init__(self) -> None:
        require_positive(self, "steps", "log_every", "checkpoint_seconds")
        require(self.steps <= 2e9, f"steps must be at most 2e9, got {self.steps}")
        require(0 <= self.seed < 2**32, f"seed must be in 0..2**32-1, got {self.seed}")


@dataclasses.dataclass(frozen=True)
class _NoSettings:
    pass


def preset_settings(preset: str) -> Settings:
    """Return a preset's settings. An agent's reference is a preset that has only that agent."""
    if is_reference(preset):
        return {"agent.id": preset}
    require(
        preset in PRESETS,
        f"There is no preset {preset!r}.{suggestion(preset, PRESETS)} "
        f"Choose from {', '.join(PRESETS)}, or name an agent as file.py:name.",
    )
    return PRESETS[preset].settings


def preset_under(preset: str, explicit: Settings) -> Settings:
    """Lay settings over a preset's. Another environment does not inherit its keywords."""
    base = merge(preset_settings(preset))
    env = base.get("env", {})
    if merge(base, explicit).get("env", {}).get("id") != env.get("id"):
        env.pop("kwargs", None)
    return merge(base, explicit)


def merge(*layers: Mapping[str, Any]) -> Settings:
    """Nest and overlay settings, later over earlier. Keys may be dotted.

    `env` and `agent` alone stand for their `id`.
    """
    merged: Settings = {}
    for layer in layers:
        for key, value in flatten(layer):
            *parents, name = (f"{key}.id" if key in ("env", "agent") else key).split(".")
            branch = merged
            for parent in parents:
                if not isinstance(branch.get(parent), dict):
                    branch[parent] = {}
                branch = branch[parent]
            branch[name] = value
    return merged


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted names with plain values, as YAML holds them. Empty sections yield nothing."""
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = dataclasses.asdict(value)
        if isinstance(value, Mapping) and all(isinstance(k, str) for k in value):
            yield from flatten(value, f"{key}.")
        elif value is not None or key not in ("env", "env.kwargs", "eval", "eval.metrics", "agent"):
            yield key, _plain(key, value)


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(key, item) for item in value]
    if isinstance(value, Mapping):
        return {name: _plain(key, item) for name, item in value.items()}
    require(
        not (callable(value) and key.startswith("env.kwargs.")),
        f"{key} cannot be a function or a class. Give env a factory that passes it on.",
    )
    value = portable(value)
    require(
        value is None or isinstance(value, str | int | float),
        f"{key} is {value!r}, which config.yaml cannot hold. Give numbers, text or lists, or "
        "name a class or factory that makes it.",
    )
    return value


def check(settings: Settings) -> RunConfig:
    """Return the settings typed and checked, with every default of the agent filled in."""
    require("id" in settings.get("env", {}), "No environment is set. Give one with --env.")
    config = _build(RunConfig, settings, "")
    _, agent_config = agent_parts(config.agent)
    complete = merge({"agent": {"id": config.agent["id"]}}, {"agent": agent_config})["agent"]
    return dataclasses.replace(config, agent=complete)


def agent_parts(settings: Settings) -> tuple[Any, Any]:
    """Return the agent's class, and its settings as an instance of its `Config`."""
    agent_class = resolve(settings["id"])
    missing = [
        m for m in ("init", "policy", "act", "record", "update") if not hasattr(agent_class, m)
    ]
    require(not missing, f"{settings['id']} is not an agent: it has no {', '.join(missing)}.")
    own = {name: value for name, value in settings.items() if name != "id"}
    return agent_class, _build(getattr(agent_class, "Config", _NoSettings), own, "agent.")


def differences(stored: RunConfig, wanted: RunConfig) -> dict[str, tuple[Any, Any]]:
    """Return the settings that differ, each as (stored, wanted)."""
    old, new = (dict(flatten(dataclasses.asdict(config))) for config in (stored, wanted))
    pairs = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new}
    for section, own in (("env", "env.kwargs."), ("agent", "agent.")):
        if len(set(pairs[f"{section}.id"])) > 1:  # the rest of the section follows from that
            pairs = {
                k: v for k, v in pairs.items() if k == f"{section}.id" or not k.startswith(own)
            }
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _build(cls: type[_T], settings: Settings, prefix: str) -> _T:
    """Build a dataclass from nested settings, laid over its defaults."""
    defaults = {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        if callable(field.default_factory) or field.default is not dataclasses.MISSING
    }
    values = merge({"root": defaults}, {"root": settings}).get("root", {})
    try:
        return pydantic.TypeAdapter(cls).validate_python(values, extra="forbid")
    except pydantic.ValidationError as error:
        known = [prefix + key for key, _ in flatten(defaults)]
        known += [] if prefix else [f"env.{field.name}" for field in dataclasses.fields(EnvConfig)]
        known += [key for key, _ in flatten(settings) if key.startswith("agent.") and not prefix]
        problems = dict(reversed([_explain(e, values, prefix, known) for e in error.errors()]))
        raise UsageError("\n".join(reversed(problems.values()))) from None


def _explain(error: Any, values: Any, prefix: str, known: list[str]) -> tuple[str, str]:
    """Return the name of the setting behind one of pydantic's errors, and a line about it."""
    path = []
    for part in error["loc"]:  # after the setting's own name come the names of union members
        if not isinstance(values, dict):
            break
        path.append(str(part))
        values = values.get(part)
    name = prefix + ".".join(path)
    if error["type"] == "unexpected_keyword_argument":
        name = next(flatten({name: values}), (name,))[0]
        near = suggestion(name, known) or " `jaxrl-hier train PRESET --help` lists the settings."
        return name, f"There is no setting {name}.{near}"
    if error["type"] == "value_error":
        section = name.rstrip(".")
        return name, f"{section + ': ' if section else ''}{error['ctx']['error']}"
    if error["type"] == "tuple_type":
        return name, f"{name} is {values!r}, but takes a list, such as '[{values}]'."
    return name, f"{name} is {values!r}: {error['msg'].lower()}."
