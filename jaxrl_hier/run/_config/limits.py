"""Upper limits on sizes, so that a slip of the finger is refused before it exhausts the machine."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from jaxrl_hier._errors import require_at_most

MAX_EPISODES = 1_000_000
MAX_DECISIONS = 100_000
"""The number of decisions that an audit may score."""
_MAX_LAYERS = 100
_MAX_OTHER = 100_000
"""The limit of a layer's width, and of any integer setting that `LIMITS` does not name."""
LIMITS = {
    name: limit
    for limit, names in {
        math.inf: "seed log_every every snapshot_every",
        2_000_000_000: "steps time_limit max_steps curiosity_steps capacity warmup_steps "
        "noise_decay_steps practice_steps half_life_steps delay l1_from decay_steps checkpoint "
        "hindsight_horizon",
        10_000_000: "update_every rollout_steps moment_steps chunk_size",
        2_000_000: "batch_size",
        1_000_000: "candidates elites kept_elites bank",
        10_000: "horizon period chunk_length action_repeat iterations epochs",
        4_096: "pixels image_side",
        1_000: "members updates_per_step relabels_per_step offsets distance n_step",
        _MAX_LAYERS: "blocks critic_blocks num_critics frame_stack",
    }.items()
    for name in names.split()
} | {"episodes": MAX_EPISODES}
_MAX_PRODUCT = 10_000_000
_PRODUCTS = (
    ("candidates", "horizon"),
    ("batch_size", "chunk_length"),
    ("update_every", "updates_per_step"),
)


def require_within_limits(section: Any, prefix: str = "") -> None:
    """Check the sizes in a dataclass and its sections. The user's own settings have no limit."""
    values = dict(_built_in_settings(section))
    for name, value in values.items():
        if isinstance(value, tuple | list) and name.endswith("hidden"):
            require_at_most(f"The number of layers in {prefix}{name}", len(value), _MAX_LAYERS)
            require_at_most(f"A width in {prefix}{name}", max(value, default=0), _MAX_OTHER)
        elif isinstance(value, int) or (isinstance(value, float) and name in LIMITS):
            require_at_most(prefix + name, value, LIMITS.get(name, _MAX_OTHER))
        elif name != "kwargs":
            require_within_limits(value, f"{prefix}{name}.")
    for names in _PRODUCTS:
        if all(isinstance(values.get(name), int | float) for name in names):
            product = math.prod(values[name] for name in names)
            require_at_most(" times ".join(prefix + name for name in names), product, _MAX_PRODUCT)


def _built_in_settings(section: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(section, dict) and "id" not in section:  # an id names the user's class
        yield from section.items()
    for base in filter(dataclasses.is_dataclass, type(section).__mro__):
        for field in dataclasses.fields(base):
            value = getattr(section, field.name, None)
            if base.__module__.startswith("jaxrl_hier.") or dataclasses.is_dataclass(value):
                yield field.name, value
