"""The code that settings name, beyond the built-in parts. Finding it imports none of it."""

import importlib
import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

from jaxrl_hier._settings.nested import Settings, merge
from jaxrl_hier._settings.references import locate
from jaxrl_hier.envs._libraries.table import LIBRARIES

_REFERENCE = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d].*|.+\.py:.*", re.DOTALL)
_DOTTED_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")
_CODE_FILES = (".py", ".pyc", ".pkl", ".pickle", ".so", ".dll", ".dylib")
_TASKS = ("AntMaze", "Intersection", "PixelPendulum", "PointMaze", "Push")
_REGISTRARS = ("ale_py", "gymnasium_robotics", "jaxrl_hier", "minigrid", "popgym", "shimmy")
"""In `package:Id-v0`, these packages are imported only to register their environments."""
_PURE_PACKAGES = (
    *("actor_critic", "curiosity", "distributions", "hierarchy"),
    *("networks", "planning", "replay", "world_model"),
)
"""No public function of these packages touches a file, whatever its arguments."""


class NamedCode(NamedTuple):
    """A setting that names code, and the settings that become the code's arguments."""

    setting: str
    reference: str
    arguments: Any

    @property
    def where(self) -> str:
        """This is the `module` or the `file.py`, or empty if an environment is left to find it."""
        return self.reference.rpartition(":")[0]


def named_code(settings: Settings) -> list[NamedCode]:
    """Return all code in the settings that is neither built in nor a registered environment.

    Any text that looks like a reference counts, wherever it stands, so no new setting is missed.
    """
    settings = merge(settings)
    settings.pop("init_from", None)  # That is a run, which needs trust of its own.
    for name in ("data", "table", "fit"):  # These name files and columns, which are never run.
        settings.pop(name, None)
    found = _walk("", settings, {})
    return [code for code in found if _is_code(code) and not _is_built_in(code)]


def _walk(name: str, value: Any, arguments: Any) -> Iterator[NamedCode]:
    """Yield every text. An `id` takes its section as arguments, and others the `kwargs` beside."""
    if isinstance(value, str):
        yield NamedCode(name, value, arguments)
    for item in value if isinstance(value, list) else ():
        yield from _walk(name, item, arguments)
    for key, item in value.items() if isinstance(value, dict) else ():
        if _is_env_argument(name):
            own = arguments
            yield from _walk(name, key, own)
        elif name == "env" and key == "kwargs":
            own = {"id": value.get("id"), "kwargs": item}
        elif name != "env" and key == "id":
            own = {k: x for k, x in value.items() if k != "id"}
        else:
            own = value.get("kwargs", {})
        yield from _walk(f"{name}.{key}".removeprefix("."), item, own)


def _is_env_argument(setting: str) -> bool:
    return f"{setting}.".startswith("env.kwargs.")


def _is_code(code: NamedCode) -> bool:
    """An environment may load an argument in its own way, such as `module.Name` or a pickle."""
    text = code.reference
    if _REFERENCE.fullmatch(text) or (code.setting == "env.id" and ":" in text):
        return True
    if not _is_env_argument(code.setting):
        return False
    top = text.partition(".")[0]
    is_dotted_name = _DOTTED_NAME.fullmatch(text) and (top in sys.modules or find_spec(top))
    return bool(is_dotted_name) or text.lower().endswith(_CODE_FILES)


def _is_built_in(code: NamedCode) -> bool:
    """Tell whether this is a public name of ours, in a setting for which it was made."""
    where, _, name = code.reference.rpartition(":")
    if code.setting == "env.id":
        is_registered = where in _REGISTRARS and re.search(r"-v\d+$", name) and not locate(where)
        is_task = where == "jaxrl_hier.envs" and name in _TASKS
        return where in LIBRARIES or bool(is_registered) or is_task
    packages = ("agents",) if code.setting == "agent.id" else _PURE_PACKAGES
    is_ours = where in (f"jaxrl_hier.{x}" for x in packages) and not _is_env_argument(code.setting)
    return is_ours and name in importlib.import_module(where).__all__
