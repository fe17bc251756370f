"""Words such as `no` and `010`, whose meaning depends on the setting that they are given to."""

import dataclasses
import enum
import math
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from jaxrl_hier._errors import UsageError, require

BOOLEANS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_LETTERS = {"y": True, "t": True, "n": False, "f": False}
_NOTHING = ("none", "null")
_NON_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_PADDED = re.compile(r"[-+]?0[0-9_]+")
# 1,000 and 0,5 and 1 000, a Python tuple, and the minus sign of a word processor.
_UNCLEAR = re.compile(r"[-+]?[\d.]+(, ?[-+]?[\d.]+)+|[-+]?\d+(\s\d{3})+|\(.*,.*\)|\u2212[\d.e-]+")


class Word(str):
    """Text that stood without quotes in a file or a flag, and may mean something else."""


class Numeral(float):
    """A number that remembers how it was written, since `1.10` may be text and `1e3` an integer."""

    text: str


def is_word(text: str) -> bool:
    is_listed = text.lower() in (*BOOLEANS, *_LETTERS, *_NOTHING)
    return is_listed or any(pattern.fullmatch(text) for pattern in (_NON_FINITE, _PADDED, _UNCLEAR))


def holds_word(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Word | Numeral) or any(map(holds_word, items))


def untyped(name: str, value: Any, hint: Any = Any) -> Any:
    """Replace every word in a value that nothing will check. The type `hint` is only advice."""
    if isinstance(value, dict):
        return {key: untyped(f"{name}.{key}", item) for key, item in value.items()}
    if isinstance(value, list):
        return [untyped(name, item, _item_hint(hint)) for item in value]
    return _meaning(name, value, list(_kinds(hint)))


def typed(name: str, value: Any, hint: Any) -> Any:
    """Read a value as its type suggests, and refuse what pydantic would convert wrongly.

    The words in a `dict[str, Any]` stay, since that may hold the settings of another dataclass.
    """
    kinds = list(_kinds(hint))
    if isinstance(value, dict):
        hints = _section_hints(value, kinds)
        return {
            key: typed(f"{name}.{key}".lstrip("."), item, hints[key]) if key in hints else item
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [typed(name, item, _item_hint(hint)) for item in value]
    value = _meaning(name, value, kinds)
    if (int in kinds or float in kinds) and value not in (x for x in kinds if isinstance(x, str)):
        if isinstance(value, str) and str not in kinds:
            value = _number(value)
        require(
            not isinstance(value, bool) or bool in kinds,
            f"{name} is {str(value).lower()}, but takes a number.",
        )
        require(
            not isinstance(value, str) or str in kinds or not re.search(r"\d", value),
            f"{name} is {value!r}, but takes a number, written like 1000, 1e3 or 0.5.",
        )
    return value


def hint_or_default(hint: Any, default: Any) -> Any:
    """Return a parameter's type. Where it declares none, its default's type is the best guess."""
    is_telling = isinstance(default, str | int | float | None)
    return type(default) | object if hint in (Any, object) and is_telling else hint


def _meaning(name: str, value: Any, kinds: list[Any]) -> Any:
    """Return what a word or a numeral means to a setting of these kinds. Other values stay."""
    if isinstance(value, Numeral):
        if all(kind in (str, types.NoneType) for kind in kinds) and str in kinds:
            return value.text
        return _number(value.text) if int in kinds and float not in kinds else float(value)
    if not isinstance(value, Word):
        return value
    text, lower = str(value), value.lower()
    if text in kinds:
        return text
    if bool in kinds and lower in BOOLEANS | _LETTERS:
        return (BOOLEANS | _LETTERS)[lower]
    takes_number = int in kinds or float in kinds
    if takes_number and (_PADDED.fullmatch(text) or _NON_FINITE.fullmatch(text)):
        return _number(text)
    if str in kinds or any(isinstance(kind, str) for kind in kinds):
        return text
    if lower in BOOLEANS:
        return BOOLEANS[lower]
    if lower in _NOTHING and types.NoneType in kinds:
        return None
    if lower in (*_LETTERS, *_NOTHING):
        return text
    if _NON_FINITE.fullmatch(text):
        return float(text)
    raise UsageError(
        f"{name} is {text}, which can be read in several ways. Write a number like 1000 or 0.5, "
        "a list like [1, 2], or text in quotes."
    )


def _number(text: str) -> Any:
    """Return the number that Python reads in a text, or else the text."""
    try:
        number = float(text)
    except ValueError:
        return text
    return int(number) if math.isfinite(number) and number.is_integer() else number


def _kinds(hint: Any) -> Iterator[Any]:
    """Yield the members of a union, and the values of a `Literal`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        yield from (x for x in arguments if isinstance(x, str))
        yield from (type(x) for x in arguments if not isinstance(x, str))
    elif origin in (typing.Union, types.UnionType, Annotated):
        for member in arguments[:1] if origin is Annotated else arguments:
            yield from _kinds(member)
    elif isinstance(hint, type) and issubclass(hint, enum.Enum):
        yield from (member.value for member in hint)
    else:
        yield hint


def _item_hint(hint: Any) -> Any:
    """Return the type of a list's items."""
    lists = (kind for kind in _kinds(hint) if get_origin(kind) not in (None, Callable))
    items = tuple(x for kind in lists for x in get_args(kind) if x is not ...)
    return typing.Union[items] if items else Any  # noqa: UP007


def _section_hints(section: dict[str, Any], kinds: list[Any]) -> dict[str, Any]:
    """Return the types of a section's entries, as far as they are declared."""
    for kind in kinds:
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            hints = typing.get_type_hints(kind)
            return {
                field.name: hint_or_default(hints[field.name], field.default)
                for field in dataclasses.fields(kind)
            }
        if get_origin(kind) in (dict, Mapping) and get_args(kind)[1] is not Any:
            return dict.fromkeys(section, get_args(kind)[1])
    return {}
