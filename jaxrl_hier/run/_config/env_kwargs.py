"""An environment's keyword arguments, read by the types of its constructor's parameters."""

import contextlib
import inspect
import re
from types import NoneType
from typing import Any

import gymnasium

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.bounds import checked, plain_types
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier._settings.references import import_source, resolve
from jaxrl_hier._settings.untyped import Numeral, Word, holds_word, is_word, untyped

_NUMBER = re.compile(r"[-+]?\.?\d[\d_.,]*(e[-+]?\d+)?", re.IGNORECASE)


def read_kwargs(env_id: str, kwargs: Settings) -> Settings:
    """Replace the words, so that `off` is false unless the constructor's parameter takes text."""
    kinds = _parameter_types(env_id) if holds_word(kwargs) else {}
    return {key: _read(f"env.kwargs.{key}", x, kinds.get(key, set())) for key, x in kwargs.items()}


def require_no_quoted_values(env_id: str, kwargs: Settings) -> None:
    """Refuse text for a switch or a number. Any text counts as true, even "no"."""
    texts = {name: x for name, x in kwargs.items() if type(x) is str}
    kinds = _parameter_types(env_id) if texts else {}
    for name, text in texts.items():
        own = kinds.get(name, set()) - {NoneType, object}
        require(
            not (own and own <= {bool, int, float} and (is_word(text) or _NUMBER.fullmatch(text))),
            f"env.kwargs.{name} is the text {text!r}, but takes "
            f"{'true or false' if bool in own else 'a number'}. Write the value without quotes.",
        )


def _read(name: str, value: Any, kinds: set[Any]) -> Any:
    if isinstance(value, list):
        return [_read(name, item, kinds) for item in value]
    if isinstance(value, Numeral):
        if kinds - {NoneType} == {str}:
            checked(name, value, str)
        if int in kinds and float not in kinds and value.is_integer():
            return int(value)
    if isinstance(value, Word):
        for kind in (x for x in (bool, int, float, str) if x in kinds):
            with contextlib.suppress(UsageError):
                return checked(name, str(value), kind)
        if NoneType in kinds and value.lower() in ("none", "null"):
            return None
    return untyped(name, value)


def _parameter_types(env_id: str) -> dict[str, set[Any]]:
    """Return the types that each parameter takes. One with only a default may take any `object`."""
    where, _, name = env_id.rpartition(":")
    parameters: Any = {}
    # An environment that cannot be imported is reported when it is made.
    with contextlib.suppress(Exception):
        is_named = where and hasattr(import_source(where), name)
        constructor = resolve(env_id if is_named else gymnasium.spec(name).entry_point or "")
        parameters = inspect.signature(constructor).parameters
        parameters = inspect.signature(constructor, eval_str=True).parameters
    return {
        name: {type(x.default), object}
        if x.annotation in (x.empty, Any, object) or isinstance(x.annotation, str)
        else set(plain_types(x.annotation))
        for name, x in parameters.items()
    }
