"""Types of settings that carry their bounds, and a base class that enforces them.

The upper bounds are generous. They refuse a slip of the finger before it exhausts the machine.
"""

import dataclasses
import enum
import functools
import inspect
import math
import reprlib
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
import pydantic
from pydantic_core import PydanticCustomError, core_schema

from jaxrl_hier._errors import UsageError


@dataclasses.dataclass(frozen=True)
class Bound:
    """The range of a number, as in `Annotated[int, Bound(16, 4_096)]`, or a tuple's most items.

    Both ends are included, unless `above` leaves out the lower one or `below` the upper one. A
    bounded number is finite, and a boolean is not a number.
    """

    low: float = -math.inf
    high: float = math.inf
    above: bool = False
    below: bool = False

    def __get_pydantic_core_schema__(self, kind: Any, schema_of: Callable[[Any], Any]) -> Any:
        schema = schema_of(kind)
        if get_origin(kind) is tuple:
            return schema | {"max_length": self.high}
        check = functools.partial(self._check, "a whole number" if kind is int else "a number")
        return core_schema.no_info_wrap_validator_function(check, schema)

    def _check(self, noun: str, value: Any, convert: Callable[[Any], float]) -> float:
        try:
            x = float(value) if isinstance(value, str) else value  # pydantic's int refuses "1e6"
            flaw = noun if isinstance(x, bool | np.bool_) else self._flaw(x)
            if not flaw:
                return convert(x)
        except (TypeError, ValueError):
            flaw = noun
        raise PydanticCustomError("bound", "{expected}", {"expected": flaw})

    def _flaw(self, x: float) -> str:
        """Return what a number should be and is not, or nothing."""
        if not abs(x) < math.inf:
            return "finite"
        if x < self.low or (self.above and x == self.low):
            return f"above {self.low:,}" if self.above else f"{self.low:,} or more"
        if x > self.high or (self.below and x == self.high):
            return f"below {self.high:,}" if self.below else f"at most {self.high:,}"
        return ""


Finite = Annotated[float, Bound()]
"""Any number but an infinity or NaN."""
Positive = Annotated[float, Bound(0, above=True)]
"""A learning rate, a temperature, or another number above 0."""
NonNegative = Annotated[float, Bound(0)]
"""A weight, a standard deviation, or another number that may be 0."""
Fraction = Annotated[float, Bound(0, 1)]
"""A probability, a discount, or another number from 0 to 1."""
Rate = Annotated[float, Bound(0, 1_000, above=True)]
"""How many times something is done for each step, such as an update."""

Size = Annotated[int, Bound(1, 100_000)]
"""A layer's width, or another positive integer that has no type of its own."""
Count = Annotated[int, Bound(0, 100_000)]
"""A size that may be 0, or an index."""
Widths = Annotated[tuple[Size, ...], Bound(high=100)]
"""The widths of a network's layers."""
Depth = Annotated[int, Bound(0, 100)]
"""A number of residual blocks."""
Few = Annotated[int, Bound(1, 1_000)]
"""A number that the size of a program grows with, such as an ensemble's members."""
Horizon = Annotated[int, Bound(1, 10_000)]
"""The length of a loop within one decision or update: a plan's steps, iterations or epochs."""
BatchSize = Annotated[int, Bound(1, 2_000_000)]
"""The samples of a batch, or the candidates of a search."""
Interval = Annotated[int, Bound(1, 10_000_000)]
"""A number of steps that are held in memory at once, such as those between two updates."""
Steps = Annotated[int, Bound(1, 2_000_000_000)]
"""A number of steps or updates over a whole run, or a buffer's capacity. It fits in an int32."""
StepsOrZero = Annotated[int, Bound(0, 2_000_000_000)]
"""The length of a phase that may be left out, such as a warm-up."""


class Checked:
    """A base for frozen dataclasses, which checks each field whose type has a `Bound` or `Literal`.

    The value is converted too, so that a list becomes a tuple and `1e6` an integer. A subclass
    that declares a field again as a plain `float`, to change its default, keeps the bound. One with
    a `__post_init__` of its own calls this one first.
    """

    def __post_init__(self) -> None:
        for name, kind, default in _checked_fields(type(self)):  # type: ignore[arg-type]
            if (value := getattr(self, name)) is not default:
                object.__setattr__(self, name, checked(name, value, kind))


def checked(name: str, value: Any, kind: Any) -> Any:
    """Return a value as the given type, or refuse it by name."""
    try:
        return adapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        raise UsageError(explain(name, value, error.errors())) from None


def explain(name: str, value: Any, errors: Sequence[Any]) -> str:
    """Turn pydantic's errors about one value, one for each member of a union, into a sentence."""
    of_entries = [x for x in errors if any(isinstance(part, int) for part in x["loc"])]
    errors = of_entries or errors
    expected = [
        "one of " * (x["type"] == "literal_error" and len(errors) == 1) + x["ctx"]["expected"]
        for x in errors
        if x["type"] in ("bound", "literal_error")
    ]
    if expected:
        expected += ["true or false" for x in errors if x["type"].startswith("bool_")]
        subject = f"Each entry of {name}" if of_entries else name
        choices = ", or ".join(dict.fromkeys(expected))
        hint = " For no value, write null." * (isinstance(value, str) and value.lower() == "none")
        return f"{subject} must be {choices}, got {_shown(errors[0]['input'])}.{hint}"
    shown = _shown(value)
    remedy = {
        "tuple_type": f"takes a list, such as [{shown}]",
        "dataclass_type": f"is a section. Set its entries, as {name}.NAME",
        "string_type": "takes text. If that is the text, put it in quotes",
        "missing": "has too few entries" if of_entries else "needs a value",
    }.get(errors[0]["type"])
    reason = f", but {remedy}" if remedy else f". {errors[0]['msg']}"
    return f"{name} is {shown}{reason}."


def _shown(value: Any) -> str:
    is_huge = isinstance(value, int) and value.bit_length() > 300  # Python may refuse to print it.
    return "a huge number" if is_huge else reprlib.repr(value)


@functools.cache
def _checked_fields(cls: Any) -> list[tuple[str, Any, Any]]:
    kinds = {
        name: kind
        for base in reversed(cls.__mro__)
        for name, kind in inspect.get_annotations(base).items()
        if _is_checked(kind)
    }
    return [(x.name, kinds[x.name], x.default) for x in dataclasses.fields(cls) if x.name in kinds]


def _is_checked(kind: Any) -> bool:
    """Tell whether a type restricts its values, and holds no objects that are not ours to check."""
    is_plain = set(plain_types(kind)) <= {bool, int, float, str, type(None)}
    return is_plain and _is_restricted(kind)


def _is_restricted(kind: Any) -> bool:
    is_own = isinstance(kind, Bound) or get_origin(kind) is Literal
    return is_own or any(map(_is_restricted, get_args(kind)))


def plain_types(kind: Any) -> Iterator[Any]:
    """Yield the types of the values that a type admits, and of a container's entries."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        yield from map(type, arguments)
    elif isinstance(kind, enum.EnumType):
        yield from (type(member.value) for member in kind)  # type: ignore[var-annotated]
    elif arguments and origin is not Callable:
        for argument in arguments[:1] if origin is Annotated else arguments:
            yield from plain_types(argument) if argument is not ... else ()
    else:
        yield origin or kind


@functools.lru_cache(1_000)
def adapter(kind: Any) -> "pydantic.TypeAdapter":
    return pydantic.TypeAdapter(kind)
