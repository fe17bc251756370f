"""What the folders of earlier releases lack, and what stands in for it.

`upgrade.py` knows their settings, and `migrations.py` their arrays. This knows the rest.
"""

import contextlib
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier.run._config.yaml_io import parse_value

COPIES = ("settings", "next_settings")
"""In place of checksums, the `run.json` of format 2 has these copies of the settings."""
_LAST_SETTINGS = {
    **dict.fromkeys(("TD3", "HIRO", "PPO"), ("agent.curiosity", "agent.curiosity.weight")),
    "UVF": ("agent.reset_when",),
    "HIROPlan": ("agent.wave_scale",),
    "PlaNet": ("agent.augment", "agent.augment.views"),
    "SimulatorPlanner": ("agent.planner.discrete",),
}
"""Format 1 has neither. Each agent's `config.yaml` ends with one of these."""


def require_uncut(file: Path, written: Settings, record: Mapping[str, Any]) -> None:
    """Refuse a `config.yaml` of format 1 that has lost its end."""
    if "versions" not in record:  # The user has written this record, in place of a lost one.
        return
    dotted, text = dict(flatten(merge(written))), file.read_bytes()
    last = _LAST_SETTINGS.get(dotted["agent.id"].removeprefix("jaxrl_hier.agents:"))
    has_last = last is None or any(name in dotted for name in last)
    is_whole = has_last and text.endswith(b"\n") and not text.rstrip().endswith(b":")
    require(is_whole, f"{file} has lost its end. Restore it.")


def warn_of_lost_settings(file: Path, stored: Settings, complete: Settings) -> None:
    """In format 1, a setting that a user's agent lacks may be lost, or may have been added."""
    if not stored["id"].startswith("jaxrl_hier.") and (lost := [*complete.keys() - stored.keys()]):
        warnings.warn(f"{file} lacks agent.{min(lost)}, which takes its default.", stacklevel=2)


def has_due_rows(rows: Sequence[Mapping[str, float]], step: int, settings: Settings) -> bool:
    """Tell whether a log reaches a checkpoint, whose manifest has no checksum of it in format 1."""
    period = settings.get("log_every") or settings["steps"]
    due = step if step >= settings["steps"] else step - step % period
    return not due or any(row["step"] >= due for row in rows)


@contextlib.contextmanager
def with_index(item: Path) -> Iterator[Path]:
    """Yield an Orbax item, or links that make it whole.

    At a path with brackets, format 1 has only the index of the one process that wrote the item.
    """
    own = item / "ocdbt.process_0"
    if (item / "manifest.ocdbt").exists() or not own.exists():
        yield item
        return
    with tempfile.TemporaryDirectory() as links:
        for name, path in {x.name: x for x in (*item.iterdir(), *own.iterdir())}.items():
            Path(links, name).symlink_to(path, target_is_directory=path.is_dir())
        yield Path(links)


def source_seed(source: str, seed: int) -> int | None:
    """Format 2 did not note the seed of a starting run, so only its folder's name can tell."""
    return seed if source.endswith(f"seed-{seed}") else None


def arm_folder(folder: str) -> str:
    """Return the folder that an arm had in format 1, which read the name `1e-3` as `0.001`."""
    name, separator, grid = folder.partition("_")
    return f"{parse_value(name)}{separator}{grid}"
