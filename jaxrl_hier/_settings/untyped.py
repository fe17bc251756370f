"""Values such as `no` and `010`, where no declared type lets pydantic say what they mean."""

import re
from typing import Any

from jaxrl_hier._errors import require

_SWITCHES = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_USUALLY_TEXT = ("y", "n", "t", "f", "none", "null")
_FLOAT = re.compile(r"[-+]?(nan|inf|infinity|\.\d+e\d+)", re.IGNORECASE)
"""Python reads these as numbers, and the YAML library does not."""
# 010, 1,000 and 0,5, 1 000, a Python tuple, and the minus sign of a word processor.
_UNCLEAR = re.compile(
    r"[-+]?(0[\d_]+|[\d.]+(, ?[-+]?[\d.]+)+|\d+(\s\d{3})+)|\(.*,.*\)|\u2212[\d.e-]+"
)


class Word(str):
    """Text that stood without quotes in a file or a flag, and may mean something else."""


class Numeral(float):
    """A float from a file or a flag, where `1e3` may be meant as an integer and `1.10` as text."""


def is_word(text: str) -> bool:
    is_listed = text.lower() in (*_SWITCHES, *_USUALLY_TEXT)
    return is_listed or any(pattern.fullmatch(text) for pattern in (_FLOAT, _UNCLEAR))


def holds_word(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Word | Numeral) or any(map(holds_word, items))


def untyped(name: str, value: Any) -> Any:
    """Give each word in a value its usual meaning, or refuse it if it has several."""
    if isinstance(value, dict):
        return {untyped(name, key): untyped(f"{name}.{key}", x) for key, x in value.items()}
    if isinstance(value, list):
        return [untyped(name, item) for item in value]
    if not isinstance(value, Word):
        return float(value) if isinstance(value, Numeral) else value
    if value.lower() in (*_SWITCHES, *_USUALLY_TEXT):
        return _SWITCHES.get(value.lower(), str(value))
    require(
        _FLOAT.fullmatch(value),
        f"{name} is {value}, which can be read in several ways. Write a number like 1000 or 0.5, "
        "a list like [1, 2], or text in quotes.",
    )
    return float(value)


def like(default: Any, value: Any) -> Any:
    """Read a word as a setting's default suggests, for a type such as `Any` or `bool | str`."""
    if isinstance(value, Word) and isinstance(default, bool):
        return _SWITCHES.get(value.lower(), value)
    return str(value) if isinstance(value, Word) and isinstance(default, str) else value
