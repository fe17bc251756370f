"""Building a checked dataclass from nested settings, with errors that name the setting."""

import dataclasses
import functools
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, get_args, get_origin

import pydantic

from jaxrl_hier._errors import UsageError, suggestion
from jaxrl_hier._settings.bounds import explain
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier._settings.words import typed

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
    given = merge({"root": settings}).get("root", {})
    given = typed(prefix.removesuffix("."), given, cls)
    values = merge({"root": defaults}, {"root": given}).get("root", {})
    try:
        return _adapter(cls).validate_python(values, extra="forbid")  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        known = [*known, *setting_names(cls, prefix), *dict(flatten(defaults, prefix))]
        advice = functools.partial(_advice, known=known, owner_of=owner_of)
        problems = dict(reversed([_explain(e, values, prefix, advice) for e in error.errors()]))
        raise UsageError("\n".join([*reversed(problems.values())][:_MAX_PROBLEMS])) from None


@functools.lru_cache
def _adapter(cls: type) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(cls)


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


def _advice(name: str, known: Sequence[str], owner_of: Callable[[str], str]) -> str:
    """Point to a fuller name, or to the setting's owner, or to a near name."""
    section, _, last = name.rpartition(".")
    parts = {x: x.rpartition(".") for x in known}
    longer = [
        x for x, (own, _, end) in parts.items() if own == section and end.endswith(f"_{last}")
    ]
    namesakes = [x for x, (*_, end) in parts.items() if end == last]
    moved = [x for x in namesakes if _is_within(name, x) or _is_within(x, name)]
    if fuller := sorted([*longer, *moved], key=lambda x: x.count(".")):
        return f" Did you mean {' or '.join(fuller[:3])}?"
    listing = " `jaxrl-hier train PRESET --help` lists the settings."
    if owner := owner_of(name):
        return owner + listing
    return suggestion(name, known) or (f" Did you mean {namesakes[0]}?" if namesakes else listing)


def _is_within(short: str, long: str) -> bool:
    """Tell whether one name is the other with some sections left out."""
    return set(short.split(".")) <= set(long.split("."))


def _explain(error: Any, values: Any, prefix: str, advice: Callable[[str], str]) -> tuple[str, str]:
    """Return the name of the setting behind one of pydantic's errors, and a line about it."""
    path = []
    for part in error["loc"]:  # after the setting's own name come the names of union members
        if not isinstance(values, dict):
            break
        path.append(str(part))
        values = values.get(part)
    name, shown = prefix + ".".join(path), reprlib.repr(values)
    if error["type"] == "unexpected_keyword_argument":
        name = next(flatten({name: values}), (name,))[0]
        return name, f"There is no setting {name}.{advice(name)}"
    if error["type"] == "value_error":
        section = name.rstrip(".")
        return name, f"{section + ': ' if section else ''}{error['ctx']['error']}"
    if error["type"] == "bound":
        return name, explain(name, values, [error])
    if error["type"] == "tuple_type":
        return name, f"{name} is {shown}, but takes a list, such as '[{values}]'."
    if error["type"] == "dataclass_type":
        return name, f"{name} is {shown}, but is a section. Set its entries, as {name}.NAME."
    if error["type"] == "string_type" and not isinstance(values, list | dict):
        return name, f"{name} is {shown}, but takes text. If that is the text, put it in quotes."
    if error["type"] == "int_parsing_size":
        return name, f"{name} is {shown}, which is far too large. Lower it."
    return name, f"{name} is {shown}: {error['msg'].lower()}."
