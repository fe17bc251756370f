"""The library's errors, and the checks that raise them. Free of JAX, so the CLI starts fast."""

import difflib
import math
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake that the user can put right. The message names the cause and the remedy."""


class NonFiniteError(FloatingPointError):
    """A NaN or an infinity appeared. The message names the quantity and the step."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def _numbers(config: object, names: Iterable[str]) -> Iterable[tuple[str, float]]:
    """Yield every number of the named settings, which may be sequences or None."""
    for name in names:
        value = getattr(config, name)
        if value is not None:
            yield from ((name, x) for x in (value if isinstance(value, Iterable) else [value]))


def require_positive(config: object, *names: str) -> None:
    for name, x in _numbers(config, names):
        require(0 < x < math.inf, f"{name} must be positive and finite, got {x}")


def require_non_negative(config: object, *names: str) -> None:
    for name, x in _numbers(config, names):
        require(0 <= x < math.inf, f"{name} must be 0 or more and finite, got {x}")


def require_fraction(config: object, *names: str) -> None:
    for name, x in _numbers(config, names):
        require(0 <= x <= 1, f"{name} must be between 0 and 1, got {x}")


def require_unused(config: object, *names: str, unless: object, needs: str) -> None:
    """Refuse a setting that is not at its default, if it could have no effect."""
    for name in names:
        is_default = getattr(config, name) == getattr(type(config), name)
        require(unless or is_default, f"{name} has no effect without {needs}")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest choice, or nothing."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
