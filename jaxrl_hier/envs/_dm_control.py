"""DeepMind Control, through Shimmy."""

import importlib
import warnings
from typing import Any

from jaxrl_hier._errors import UsageError


def is_dm_control(env_id: str) -> bool:
    return env_id.rpartition(":")[2].startswith("dm_control/")


def register_dm_control() -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # GLFW warns when there is no display
            for module in ("dm_control.suite", "shimmy"):
                importlib.import_module(module)
    except ModuleNotFoundError:
        raise UsageError(
            "This needs the dmc extra. Run: pip install 'shimmy[dm-control]'"
        ) from None


def dm_control_camera(side: int) -> dict[str, Any]:
    """Return the keywords that render square frames from the task's own camera."""
    return {"render_kwargs": {"width": side, "height": side, "camera_id": 0}}
