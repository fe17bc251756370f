"""The files that a user's source can import from its own folder."""

import collections
import contextlib
import importlib.machinery
import importlib.util
import marshal
import os
import warnings
from pathlib import Path

_MOST_ENTRIES, _MOST_FILES = 20_000, 2_000
_SUFFIXES = tuple(importlib.machinery.all_suffixes())


def importable_files(folder: Path) -> list[Path] | None:
    """Return every file that an import can run from a folder, or None if there are too many."""
    files: list[Path] = []
    waiting, count = collections.deque([folder]), 0
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.popleft()) as listing:
            for entry in listing:
                if (count := count + 1) > _MOST_ENTRIES or len(files) > _MOST_FILES:
                    return None
                if entry.name.endswith(_SUFFIXES) and os.path.isfile(entry):
                    files.append(Path(entry))
                elif entry.name.isidentifier() and entry.name != "__pycache__":
                    waiting += [Path(entry)] * os.path.isdir(entry)
    return sorted([*files, *filter(None, map(_foreign_bytecode, files))])


def _foreign_bytecode(source: Path) -> Path | None:
    """Return the cache that Python may run in place of a source, if it holds other code."""
    cache = Path(importlib.util.cache_from_source(str(source)))
    if source.suffix != ".py" or not os.path.isfile(cache):
        return None
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        compiled = compile(source.read_bytes(), source, "exec", dont_inherit=True)
        if marshal.loads(cache.read_bytes()[16:]) == compiled:  # 16 bytes are the header.
            return None
    return cache
