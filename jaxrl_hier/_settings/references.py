"""Users' code, named as `module:name` or `file.py:name`."""

import contextvars
import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

from jaxrl_hier._errors import UsageError, require, suggestion

Reference: TypeAlias = str | Callable[..., Any]
"""The type of a setting that names code. A run stores it as text, so `resolve` it before use."""

_PATTERN = re.compile(r"(?P<where>.+\.py|[A-Za-z_][\w.]*):(?P<name>[A-Za-z_][\w.]*)")
_importing = contextvars.ContextVar("importing", default="")


def is_reference(value: object) -> bool:
    return isinstance(value, str) and _PATTERN.fullmatch(value) is not None


def resolve(reference: Reference) -> Any:
    """Import the class or function that a reference names. A callable stands for itself."""
    if callable(reference):
        return reference
    require(is_reference(reference), f"{reference!r} is not module:name or file.py:name.")
    where, _, name = reference.rpartition(":")
    module = import_source(where)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise UsageError(f"{where} defines no {name}.{suggestion(name, dir(module))}") from None


def import_source(where: str) -> ModuleType:
    """Import the `module` or `file.py` of a reference.

    Code under the working directory may import from there, as under `python -m`. No other code
    puts it on the path, where any library's optional import could run a file that lies in it.
    """
    if (source := locate(where)) and source.is_relative_to(Path.cwd()):
        _add_to_path(Path.cwd())
    try:
        return _import_file(where) if where.endswith(".py") else importlib.import_module(where)
    except (ImportError, SyntaxError) as error:
        raise UsageError(f"Cannot import {where}: {error}") from error


def locate(where: str) -> Path | None:
    """Find a `file.py`, or the top of a `module`, and import nothing.

    The result is a file, or a package's folder. It is None for a module that is installed, is
    already running as `__main__`, or is nowhere.
    """
    if where.endswith(".py"):
        return Path(where).expanduser().resolve()
    top = where.partition(".")[0]
    if top in ("", "__main__", "jaxrl_hier"):
        return None
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else _find_module(top)
    if spec is None:
        return None
    places = spec.submodule_search_locations or [spec.origin] * spec.has_location
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    own = (x for x in places if x and not any(map(Path(x).is_relative_to, libraries)))
    return next((Path(x).absolute() for x in own), None)


def require_not_importing(function: str) -> None:
    """Refuse a call that runs as part of importing a reference's file, or a script in a worker.

    A worker imports the script as `__mp_main__`, and only afterwards makes it `__main__` too.
    """
    main, script = sys.modules["__main__"], sys.modules.get("__mp_main__")
    is_in_worker = script is not main and getattr(script, "__name__", "") == "__mp_main__"
    file = "The script" if is_in_worker else _importing.get()
    require(
        not file,
        f"{file} calls {function}() as it is imported, which a run or its worker has to do. "
        'Put that call under `if __name__ == "__main__":`.',
    )


def portable(value: Any) -> Any:
    """Turn a callable or a relative file reference into text that resolves from any folder."""
    if callable(value):
        return _name_of(value)
    if parts := split_file_reference(value):
        return f"{Path(parts[0]).expanduser().resolve()}:{parts[1]}"
    return value


def split_file_reference(value: object) -> tuple[str, str] | None:
    """Return the file and the name of a `file.py:name`, and None for any other value."""
    match = re.fullmatch(r"(.+\.py):(\S+)", value) if isinstance(value, str) else None
    return (match[1], match[2]) if match else None


def source_file(reference: str) -> Path | None:
    """Return the file behind a `module:...` or `file.py:...` that has been imported."""
    where = reference.rpartition(":")[0]
    file = where if where.endswith(".py") else getattr(sys.modules.get(where), "__file__", None)
    return Path(file) if file and os.path.isfile(file) else None


def _name_of(value: Callable[..., Any]) -> str:
    name = getattr(value, "__qualname__", "<unnamed>")
    require(
        "<" not in name,
        f"{value!r} has no name by which a run could import it again. "
        "Pass a class or a function defined at the top level of a file or notebook.",
    )
    module = value.__module__
    package = module.partition("._")[0]
    if package.startswith("jaxrl_hier.") and name in sys.modules[package].__all__:
        return f"{package}:{name}"  # a private module may move in a later release
    file = getattr(sys.modules.get(module), "__file__", None)
    is_script = "." not in module and file and not file.endswith("__init__.py")
    return f"{Path(str(file)).resolve() if is_script else module}:{name}"


def _find_module(name: str) -> importlib.machinery.ModuleSpec | None:
    here = [os.getcwd()]
    return importlib.util.find_spec(name) or importlib.machinery.PathFinder.find_spec(name, here)


def _add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_file(file: str) -> ModuleType:
    path = Path(file).expanduser().resolve()
    require(path.is_file(), f"There is no file {path}.")
    for loaded in (sys.modules.get("__main__"), sys.modules.get(path.stem)):
        if loaded and Path(getattr(loaded, "__file__", None) or "").resolve() == path:
            return loaded
    # The name follows the contents, so that a notebook sees an edit to the file.
    name = f"_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        _add_to_path(path.parent)  # it may import its neighbours, as a script may
        sys.modules[name] = importlib.util.module_from_spec(spec)
        token = _importing.set(str(path))
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            _importing.reset(token)
    return sys.modules[name]
