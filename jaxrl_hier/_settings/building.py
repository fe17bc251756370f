"""Building a checked dataclass from nested settings, with errors that name the setting."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, get_args, get_origin

import pydantic

from jaxrl_hier._errors import UsageError, require, suggestion
from jaxrl_hier._settings.bounds import adapter, explain
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier._settings.untyped import like

_T = TypeVar("_T")
_MAX_PROBLEMS = 5


def build(
    cls: type[_T],
    settings: Settings,
    prefix: str,
    known: Sequence[str] = (),
    owner_of: Callable[[str], str] = lambda name: "",
) -> _T:
    """Build a dataclass from nested settings, laid over its defaults.

    Errors name a setting with the `prefix`, and suggest one of the class's own or of the `known`.
    For a setting that belongs to another class, `owner_of` returns a sentence that says so.
    """
    defaults = {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        if callable(field.default_factory) or field.default is not dataclasses.MISSING
    }
    dotted = dict(flatten(defaults, "root."))
    given = merge({key: like(dotted.get(key), x) for key, x in flatten(settings, "root.")})
    values = merge(dotted, given).get("root", {})
    try:
        built = adapter(cls).validate_python(values, extra="forbid")  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        known = [*known, *setting_names(cls, prefix), *dict(flatten(defaults, prefix))]
        problems = _problems(error.errors(), values, prefix, known, owner_of)
        raise UsageError("\n".join([*problems][:_MAX_PROBLEMS])) from None
    _require_no_boolean_as_number(prefix.removesuffix("."), given.get("root"), built)
    return built


def setting_names(cls: type, prefix: str) -> Iterator[str]:
    """Yield the dotted names of a dataclass's settings, with those of its sections."""
    for field in dataclasses.fields(cls):
        yield prefix + field.name
        for section in section_types(field):
            yield from setting_names(section, f"{prefix}{field.name}.")


def section_types(field: dataclasses.Field) -> list[type]:
    """Return the dataclasses that a field may hold."""
    kinds = () if get_origin(field.type) is dict else (field.type, *get_args(field.type))
    kinds = (*kinds, type(field.default))  # An annotation may be text.
    return [*dict.fromkeys(x for x in kinds if isinstance(x, type) and dataclasses.is_dataclass(x))]


def _require_no_boolean_as_number(name: str, given: Any, built: Any) -> None:
    """Refuse `true` for a plain int or float, which pydantic takes for 1."""
    if isinstance(given, dict):
        for key, item in given.items():
            own = built.get(key) if isinstance(built, dict) else getattr(built, str(key), None)
            _require_no_boolean_as_number(f"{name}.{key}".lstrip("."), item, own)
    elif isinstance(given, list) and isinstance(built, list | tuple):
        for item, own in zip(given, built, strict=False):
            _require_no_boolean_as_number(name, item, own)
    elif isinstance(given, bool):
        require(type(built) not in (int, float), f"{name} is {given}, but takes a number.")


def _problems(
    errors: Sequence[Any],
    values: Settings,
    prefix: str,
    known: Sequence[str],
    owner_of: Callable[[str], str],
) -> Iterator[str]:
    """Yield a line about each setting that pydantic's errors concern."""
    found: dict[str, tuple[Any, list[Any]]] = {}
    for error in errors:
        name, value = prefix, values
        for part in error["loc"]:  # After the setting's own name come those of a union's members.
            if isinstance(value, dict) and (part in value or error["type"] == "missing"):
                name, value = f"{name}{part}.", value.get(part)  # type: ignore[assignment]
        found.setdefault(name.removesuffix("."), (value, []))[1].append(error)
    for name, (value, own) in found.items():
        if own[0]["type"] == "unexpected_keyword_argument":
            full = next(flatten({name: value}), (name,))[0]
            yield f"There is no setting {full}.{_advice(name, full, known, owner_of(name))}"
        elif own[0]["type"] == "value_error":  # from a `__post_init__`
            yield f"{name}{name and ': '}{own[0]['ctx']['error']}"
        else:
            yield explain(name, value, own)


def _advice(unknown: str, full: str, known: Sequence[str], owner: str) -> str:
    """Point to the setting in another section, or to its owner, or to a near name.

    The `unknown` name is the `full` one, or the first of its sections that does not exist.
    """
    parts = full.split(".")
    namesakes = [x for x in known if x.rpartition(".")[2] == parts[-1]]
    moved = [x for x in namesakes if set(parts) < set(x.split("."))]
    moved += [x for x in namesakes if x in _without_one_section(parts)]
    section, longer = parts[:-1], [x for x in known if x.endswith(f"_{parts[-1]}")]
    longer = [x for x in longer if x.split(".")[:-1] == section]
    if fuller := sorted(dict.fromkeys([*longer, *moved]), key=lambda x: x.count(".")):
        return f" Did you mean {' or '.join(fuller[:3])}?"
    near = suggestion(full, known) or suggestion(unknown, known)
    if not near and namesakes and unknown == full and not owner:
        near = f" Did you mean {namesakes[0]}?"
    return owner + (near or " `jaxrl-hier train PRESET --help` lists the settings.")


def _without_one_section(parts: list[str]) -> list[str]:
    return [".".join(parts[:i] + parts[i + 1 :]) for i in range(len(parts) - 1)]
