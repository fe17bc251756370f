"""Nested settings: merging layers of them, and building checked dataclasses from them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args

import numpy as np
import pydantic

from jaxrl_hier._errors import UsageError, require, suggestion
from jaxrl_hier.core._references import portable

Settings = dict[str, Any]
_T = TypeVar("_T")
_SECTIONS = ("env", "env.kwargs", "eval", "eval.metrics", "agent")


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
            if value != {} or not isinstance(branch.get(name), dict):
                branch[name] = value
    return merged


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield dotted names with plain values, as YAML holds them. An empty section is `{}`."""
    for name, value in settings.items():
        key = f"{prefix}{name}"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = dataclasses.asdict(value)
        if isinstance(value, Mapping) and value and all(isinstance(k, str) for k in value):
            yield from flatten(value, f"{key}.")
        elif (plain := _plain(key, value)) not in (None, {}) or key not in _SECTIONS:
            yield key, plain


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


def build(cls: type[_T], settings: Settings, prefix: str, known: Sequence[str] = ()) -> _T:
    """Build a dataclass from nested settings, laid over its defaults.

    Errors name a setting with the `prefix`, and suggest one of the defaults or the `known`.
    """
    defaults = {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        if callable(field.default_factory) or field.default is not dataclasses.MISSING
    }
    values = merge({"root": defaults}, {"root": settings}).get("root", {})
    try:
        return pydantic.TypeAdapter(cls).validate_python(values, extra="forbid")
    except pydantic.ValidationError as error:
        known = [*known, *_names(cls, prefix), *(prefix + key for key, _ in flatten(defaults))]
        problems = dict(reversed([_explain(e, values, prefix, known) for e in error.errors()]))
        raise UsageError("\n".join(reversed(problems.values()))) from None


def _names(cls: type, prefix: str) -> Iterator[str]:
    """Yield the names of a dataclass's settings, with those of its optional sections."""
    for field in dataclasses.fields(cls):
        yield prefix + field.name
        for kind in get_args(field.type):
            if isinstance(kind, type) and dataclasses.is_dataclass(kind):
                yield from _names(kind, f"{prefix}{field.name}.")


def _explain(error: Any, values: Any, prefix: str, known: Sequence[str]) -> tuple[str, str]:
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
