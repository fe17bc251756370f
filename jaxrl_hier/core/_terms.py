"""Named terms of a loss or of a plan's score: built in, or a user's class, each with a scale."""

import dataclasses
import math
import numbers
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import jax

from jaxrl_hier._errors import UsageError, require, suggestion
from jaxrl_hier._settings.building import build
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier._settings.references import resolve
from jaxrl_hier.core._protocol import Metrics
from jaxrl_hier.core._shapes import require_scalar


@dataclasses.dataclass(frozen=True)
class Terms:
    """A section of the settings, in which a name has scales, settings, and an `id` if it is new.

    An `id` is a class, a ready instance, or a reference to either.
    """

    section: str
    method: str
    built_in: Mapping[str, type] = dataclasses.field(default_factory=dict)
    scales: tuple[str, ...] = ("scale",)
    prefix: str = ""
    """This goes before the section in errors about a term's own settings."""

    def make(self, name: str, settings: Settings) -> Any:
        """Build a term from its entry."""
        where, reserved = f"{self.section}.{name}", ("id", *self.scales)
        source = self._source(name, settings)
        require(
            callable(getattr(source, self.method, None)),
            f"{where}.id must name a class with a {self.method} method",
        )
        own = {key: value for key, value in settings.items() if key not in reserved}
        if not isinstance(source, type):
            require(not own, f"{where}.id is an instance, so it takes no {', '.join(own)}")
            return source
        require(
            not set(reserved) & set(_fields(source)),
            f"{where} cannot have a field named {' or '.join(reserved)}. It is scaled for you",
        )
        if dataclasses.is_dataclass(source):
            return build(source, own, f"{self.prefix}{where}.")
        require(not own, f"{where} is no dataclass, so it has no setting {', '.join(own)}")
        return source()

    def make_all(self, entries: Settings) -> dict[str, Any]:
        return {name: self.make(name, settings) for name, settings in entries.items()}

    def completed(self, entries: Settings) -> Settings:
        """Check all entries, and fill in their defaults so that a run stores them."""
        return {name: self._completed(name, settings) for name, settings in entries.items()}

    def built(self, entries: Settings) -> Settings:
        """Return completed entries whose `id` is the term, which no edit to its file can change."""
        return {
            name: {"id": self.make(name, own)} | {key: own[key] for key in self.scales}
            for name, own in entries.items()
        }

    def _source(self, name: str, settings: Settings) -> Any:
        """Return an entry's class, or its ready instance."""
        where = f"{self.section}.{name}"
        require(isinstance(settings, Mapping), f"{where} must be a dict with an id and a scale")
        require(
            ("id" in settings) != (name in self.built_in),
            f"{where} is built in. Set its scale to 0, and give yours another name"
            if name in self.built_in
            else f"there is no objective {name}.{suggestion(name, self.built_in)} "
            f"Give an id, as {where}.id",
        )
        source = self.built_in.get(name) or settings["id"]
        return resolve(source) if isinstance(source, str) else source

    def _completed(self, name: str, settings: Settings) -> Settings:
        term = self.make(name, settings)
        scales = dict.fromkeys(self.scales) | {"scale": 1.0}
        for key in scales.keys() & settings.keys():
            if (scale := settings[key]) is not None or key == "scale":
                require(
                    isinstance(scale, numbers.Real) and 0 <= float(scale) < math.inf,
                    f"{self.section}.{name}.{key} must be a number, 0 or more, got {scale!r}",
                )
                scales[key] = float(scale)
        fields = _fields(self._source(name, settings))
        return settings | {field: getattr(term, field) for field in fields} | scales


def _fields(source: Any) -> list[str]:
    """Return the names of a term's settings. A ready instance has none."""
    has_settings = isinstance(source, type) and dataclasses.is_dataclass(source)
    return [x.name for x in dataclasses.fields(source) if x.init] if has_settings else []


def add_terms(
    total: jax.Array, scales: Mapping[str, float], loss_of: Callable[[str], Any]
) -> tuple[jax.Array, Metrics]:
    """Add Σ scale · loss to a total, for `loss_of(name) -> (loss, metrics)`.

    A term of scale 0 is not computed. The metrics hold each loss, unscaled, under its name, and its
    own metrics under `name/`.
    """
    metrics: Metrics = {}
    for name, scale in scales.items():
        if scale:
            loss, own = _checked_loss(name, loss_of)
            total += scale * loss
            metrics |= {name: loss} | {f"{name}/{part}": value for part, value in own.items()}
    return total, metrics


def _checked_loss(name: str, loss_of: Callable[[str], Any]) -> tuple[jax.Array, Metrics]:
    try:
        result = loss_of(name)
    except UsageError as error:
        raise UsageError(f"The loss of {name} fails. {error}") from error
    except Exception as error:  # Users' code may raise anything.
        place = traceback.extract_tb(error.__traceback__, limit=3)[-1]  # the term's own method
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise UsageError(
            f"The loss of {name} fails with {cause}\n  at {place.filename}, line {place.lineno}"
        ) from error
    require(
        isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping),
        f"The loss of {name} must return a scalar and a dict of metrics.",
    )
    require_scalar(f"The loss of {name}", result[0])
    for part, value in result[1].items():
        require_scalar(f"The metric {part} of {name}", value)
    return result
