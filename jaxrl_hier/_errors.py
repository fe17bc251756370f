"""The library's errors, and the checks that raise them. Free of JAX, so the CLI starts fast."""

import difflib
from collections.abc import Iterable

_NEAR = 0.75


class UsageError(ValueError):
    """A mistake that the user can put right. The message names the cause and the remedy."""


class NonFiniteError(FloatingPointError):
    """A NaN or an infinity appeared. The message names the quantity and the step."""


class WorkerError(RuntimeError):
    """A subprocess that steps environments has raised, died or hung."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def require_at_most(name: str, value: float, limit: float) -> None:
    if value > limit:
        shown = f"{value:,}" if value < 1e100 else "far more"
        raise UsageError(f"{name} must be at most {limit:,}, got {shown}. Lower it.")


def require_unused(config: object, *names: str, unless: object, needs: str) -> None:
    """Refuse a setting that is not at its default, if it could have no effect."""
    for name in names:
        is_default = getattr(config, name) == getattr(type(config), name)
        require(unless or is_default, f"{name} has no effect without {needs}")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest choice, or nothing if none is near."""
    likeness, nearest = max(((_likeness(word, x), x) for x in choices), default=(0, ""))
    return f" Did you mean {nearest}?" if likeness >= _NEAR else ""


def _likeness(word: str, choice: str) -> float:
    """Score two names from 0 to 1. A section that both are in, such as `agent.`, does not count."""
    starts = (i + 1 for i, x in enumerate(choice) if x in "./" and word.startswith(choice[: i + 1]))
    start = max(starts, default=0)
    word, choice = word[start:].lower(), choice[start:].lower()
    is_shuffled = sorted(word) == sorted(choice)
    is_shortened = choice.startswith(f"{word}_") or choice.endswith(f"_{word}")
    ratio = difflib.SequenceMatcher(None, word, choice).ratio()
    return max(ratio, _NEAR) if is_shuffled or is_shortened else ratio
