"""Which code this user has run or trusted. The record lies outside every run's folder.

The record is a set of facts. Each is a file named by its hash, so writers never conflict.

| Fact | Meaning |
|---|---|
| `call` | This setting may name this code, with these arguments |
| `own` | The user named the source at this path, so it may be edited |
| `source`, `neighbour` | A source, or a file that it can import, may have these contents |
| `home` | A source with these contents was the user's own, at the path that the file holds |
"""

import contextlib
import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import platformdirs

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier._settings.references import locate
from jaxrl_hier.run._storage.files import replace
from jaxrl_hier.run._storage.record.user_code import comparable, file_digest
from jaxrl_hier.run._storage.trust.named_code import NamedCode, named_code
from jaxrl_hier.run._storage.trust.neighbours import importable_files

Fact = tuple[Any, ...]
_MOST_FILES_SHOWN = 5
_unwritten: set[Path] = set()
"""These facts could not be written, and hold for this process alone."""


def record_folder() -> Path:
    return platformdirs.user_state_path("jaxrl_hier") / "trusted"


def claim(settings: Settings) -> None:
    """Note that the sources in settings that the user has written are the user's own."""
    for source in _sources(named_code(settings)):
        _note(("own", str(source)))


def remember(settings: Settings) -> bool:
    """Trust the code that settings name, as it is now. Tell whether that outlasts the process."""
    codes = named_code(settings)
    facts = [_call(code) for code in codes]
    for source in _sources(codes):
        facts += _contents(source).values()
        if _knows(("own", str(source))):
            _note(_home(source), os.fsencode(source))
    return all([_note(fact) for fact in facts])  # noqa: C419


def objections(settings: Settings) -> list[str]:
    """Return lines that show the code in some settings that this user has not trusted."""
    lines = []
    script = os.path.realpath(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    for code in named_code(settings):
        source = locate(code.where)
        is_own = source is None or _knows(("own", str(source)))
        contents = {} if source is None or is_own else _contents(source)
        contents.pop(Path(script), None)  # That is running already.
        unknown = [repr(str(file)) for file, fact in contents.items() if not _knows(fact)]
        if unknown or not _knows(_call(code)):
            arguments = f", with {code.arguments!r}" if code.arguments else ""
            lines.append(f"  {repr(code.setting)[1:-1]}: {code.reference!r}{arguments}")
        if more := unknown[_MOST_FILES_SHOWN:]:
            unknown[_MOST_FILES_SHOWN:] = [f"and {len(more)} more"]
        if unknown:
            lines.append(f"    It can run these new or changed files: {', '.join(unknown)}")
    return lines


def require_trusted(settings: Settings, run: Path) -> None:
    """Refuse the settings of a run, unless this user has run or trusted all their code."""
    lines = objections(settings)
    require(
        not lines,
        "\n".join([f"{run / 'config.yaml'} names code that you have not trusted:", *lines])
        + "\nOpening the run would run that code as you. If you trust it, give --trust once, or "
        "trust=True in Python.",
    )
    for source in _sources(named_code(settings)):
        if _has_moved_from_home(source) and not source.is_relative_to(run):
            _note(("own", str(source)))
    remember(settings)  # An own source that was edited may move next.


def _sources(codes: list[NamedCode]) -> set[Path]:
    return {source for code in codes if (source := locate(code.where))}


def _call(code: NamedCode) -> Fact:
    """Neither a file's folder, nor the order of the arguments, nor 1.0 for 1 makes another call."""
    return "call", comparable(list(code))


def _contents(source: Path) -> dict[Path, Fact]:
    """Return a fact for a source, and for each file that it can import from its folder.

    In a folder that is too large to read, such as a home, the source's place stands for the rest.
    """
    files = importable_files(source.parent)
    facts: dict[Path, Fact] = {
        file: ("neighbour", os.path.relpath(file, source.parent), file_digest(file))
        for file in files or ()
    }
    name = str(source) if files is None else source.name
    return facts | {source: ("source", name, file_digest(source))}


def _home(source: Path) -> Fact:
    return "home", source.name, file_digest(source)


def _has_moved_from_home(source: Path) -> bool:
    """A copy may have come back from someone else, but a source that moved is still the user's."""
    with contextlib.suppress(OSError):
        return not os.path.exists(_file(_home(source)).read_bytes())
    return False


def _file(fact: Fact) -> Path:
    return record_folder() / hashlib.sha256(json.dumps(fact, sort_keys=True).encode()).hexdigest()


def _knows(fact: Fact) -> bool:
    return (file := _file(fact)) in _unwritten or os.path.isfile(file)


def _note(fact: Fact, data: bytes = b"") -> bool:
    """Record a fact, and tell whether it could be written."""
    file = _file(fact)
    try:
        if not os.path.isfile(file) or (data and file.read_bytes() != data):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace(file, data) if data else file.touch()
    except OSError:
        _unwritten.add(file)
        return False
    return True
