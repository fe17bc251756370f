"""Optimisers and learning rate schedules, built from settings."""

import dataclasses
from typing import Any

import jax
import optax

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.bounds import (
    Checked,
    Fraction,
    NonNegative,
    Steps,
)
from jaxrl_hier._settings.references import Reference, is_reference, resolve

_DECAYS = ("linear", "cosine")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerConfig(Checked):
    """Settings of one optimiser. The default is Adam at a constant learning rate."""

    id: Reference | None = None
    """Use this function `learning_rate -> optax transformation`, such as optax:rmsprop, in place of
    Adam. It gets none of Adam's settings. A ready transformation keeps its own learning rate."""
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    """These further keyword arguments are passed to the optimiser, such as Adam's `b2`."""
    weight_decay: NonNegative = 0.0
    """All parameters decay at this rate, times the learning rate. It turns Adam into AdamW."""
    schedule: Reference = "constant"
    """The learning rate is `constant`, decays as `linear` or `cosine`, or follows an optax schedule
    `gradient steps -> learning rate` of your own."""
    decay_steps: Steps | None = None
    """A linear or cosine decay lasts this many environment steps, from the end of the warm-up. In a
    pure update such as `td3_update`, it counts gradient steps."""
    final_fraction: Fraction = 0.0
    """A linear or cosine decay ends at this fraction of the first learning rate."""

    def __post_init__(self) -> None:
        super().__post_init__()
        schedule = self.schedule
        require(
            schedule in ("constant", *_DECAYS) or callable(schedule) or is_reference(schedule),
            f"schedule must be constant, linear, cosine or file.py:name, got {schedule!r}",
        )
        require(
            schedule not in _DECAYS or self.decay_steps, f"a {schedule} schedule needs decay_steps"
        )
        require(
            schedule in _DECAYS or not (self.decay_steps or self.final_fraction),
            "decay_steps and final_fraction need a linear or cosine schedule",
        )


def make_optimizer(
    config: OptimizerConfig | optax.GradientTransformation,
    lr: float,
    *,
    adam_epsilon: float = 1e-8,
    max_norm: float | None = None,
    flatten: bool = False,
) -> optax.GradientTransformation:
    """Return the optimiser that the settings describe, or a ready one as it is.

    With `flatten`, gradients are first clipped to any `max_norm`, and Adam works on one flat
    vector, which compiles and runs sooner. Users' optimisers always see the PyTree.
    """
    own = _own_optimizer(config, lr)
    optimizer = own or _adam(config, lr, adam_epsilon)  # type: ignore[arg-type]
    if not (flatten or max_norm):
        return optimizer
    clip = optax.identity() if max_norm is None else optax.clip_by_global_norm(max_norm)
    clipped = optax.chain(clip, optimizer)
    return optax.flatten(clipped) if flatten and not own else clipped


def _adam(config: OptimizerConfig, lr: float, epsilon: float) -> optax.GradientTransformation:
    function = optax.adamw if config.weight_decay else optax.adam
    return _call(function, config, lr, eps=epsilon)


def _own_optimizer(config: Any, lr: float) -> optax.GradientTransformation | None:
    if isinstance(config, optax.GradientTransformation):
        return config
    if config.id is None:
        return None
    own = resolve(config.id) if isinstance(config.id, str) else config.id
    if not isinstance(own, optax.GradientTransformation):
        return _call(own, config, lr)
    require(
        dataclasses.replace(config, id=None) == OptimizerConfig(),
        f"The optimiser {config.id} is a ready transformation, so no other setting reaches it. "
        "Name a function of the learning rate instead.",
    )
    return own


def _call(
    function: Any, config: OptimizerConfig, lr: float, **defaults: float
) -> optax.GradientTransformation:
    decay = {"weight_decay": config.weight_decay} if config.weight_decay else {}
    name, learning_rate = config.id or "Adam", _learning_rate(config, lr)
    try:
        optimizer = function(learning_rate, **defaults | decay | config.kwargs)
    except (TypeError, ValueError) as error:
        raise UsageError(f"The optimiser {name} cannot be built: {error}") from error
    require(
        isinstance(optimizer, optax.GradientTransformation),
        f"The optimiser {name} must give an optax transformation, not {type(optimizer).__name__}.",
    )
    return optimizer


def _learning_rate(config: OptimizerConfig, lr: float) -> optax.ScalarOrSchedule:
    steps = config.decay_steps or 1
    match config.schedule:
        case "constant":
            return lr
        case "linear":
            return optax.linear_schedule(lr, lr * config.final_fraction, steps)
        case "cosine":
            return optax.cosine_decay_schedule(lr, steps, config.final_fraction)
    schedule = resolve(config.schedule)
    try:
        with jax.ensure_compile_time_eval():
            float(schedule(0))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"The schedule {config.schedule} must map a count of gradient steps to a learning "
            f"rate: {error}"
        ) from error
    return schedule
