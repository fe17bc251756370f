"""The meaning of words such as `off` among an environment's keyword arguments."""

import contextlib
import inspect
import re
from typing import Any

import gymnasium

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier._settings.references import import_source, resolve
from jaxrl_hier._settings.words import BOOLEANS, hint_or_default, holds_word, untyped

_NUMBER = re.compile(r"[-+]?\.?\d[\d_.,]*(e[-+]?\d+)?", re.IGNORECASE)


def require_no_quoted_values(env_id: str, kwargs: Settings) -> None:
    """Refuse text for a switch or a number. Any text counts as true, even "no"."""
    texts = {name: x for name, x in kwargs.items() if type(x) is str}
    hints = _parameter_hints(env_id) if texts else {}
    for name, text in texts.items():
        is_switch = text.lower() in BOOLEANS and hints.get(name) in _variants(bool)
        is_number = _NUMBER.fullmatch(text) and hints.get(name) in _variants(int, float)
        require(
            not (is_switch or is_number),
            f"env.kwargs.{name} is the text {text!r}, but takes "
            f"{'true or false' if is_switch else 'a number'}. Write the value without quotes.",
        )


def read_kwargs(env_id: str, kwargs: Settings) -> Settings:
    """Replace the words, so that `off` is false unless the constructor's parameter takes text."""
    hints = _parameter_hints(env_id) if holds_word(kwargs) else {}
    return {
        name: untyped(f"env.kwargs.{name}", value, hints.get(name, Any))
        for name, value in kwargs.items()
    }


def _variants(*kinds: type) -> list[Any]:
    """Return each type as it is declared, declared optional, or guessed from a default."""
    return [hint for kind in kinds for hint in (kind, kind | None, kind | object)]


def _parameter_hints(env_id: str) -> dict[str, Any]:
    """Return the types of the constructor's parameters, as far as they can be told."""
    where, _, name = env_id.rpartition(":")
    parameters: Any = {}
    # An environment that cannot be imported is reported when it is made.
    with contextlib.suppress(Exception):
        is_named = where and hasattr(import_source(where), name)
        constructor = resolve(env_id if is_named else gymnasium.spec(name).entry_point or "")
        parameters = inspect.signature(constructor).parameters
        parameters = inspect.signature(constructor, eval_str=True).parameters
    hints = {}
    for name, parameter in parameters.items():
        is_unknown = parameter.annotation is parameter.empty or isinstance(
            parameter.annotation, str
        )
        hints[name] = hint_or_default(
            Any if is_unknown else parameter.annotation, parameter.default
        )
    return hints
