"""Named arrays as an Orbax item, at any path."""

import contextlib
import json
import logging
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_hier.run._storage.older_runs import with_index

# Orbax reads these as parts of a pattern or a URL, and TensorStore refuses the others.
_MISREAD = re.compile(r"[\[*?\\\ud800-\udfff]|:/|\.__lock")


def write_item(item: Path, arrays: dict[str, np.ndarray]) -> None:
    with _plain(item.parent) as folder, _orbax() as orbax:
        orbax.save(folder / item.name, arrays)


def read_item(item: Path) -> dict[str, np.ndarray]:
    with _plain(item.parent) as folder, with_index(folder / item.name) as path, _orbax() as orbax:
        _require_one_store(path)
        return orbax.restore(path)


def _require_one_store(item: Path) -> None:
    """Refuse Orbax's other layout, in which an array's name is a path that could lead anywhere."""
    is_one_store = json.loads((item / "_METADATA").read_bytes()).get("use_ocdbt") in (True, None)
    if not (is_one_store and (item / "manifest.ocdbt").exists()):
        raise ValueError("it has no OCDBT store of its arrays")


@contextlib.contextmanager
def _plain(folder: Path) -> Iterator[Path]:
    """Yield the folder, or a link to it if Orbax would misread its path."""
    if not _MISREAD.search(folder.as_posix().removeprefix(folder.drive)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as links:
        Path(links, "checkpoint").symlink_to(folder, target_is_directory=True)
        yield Path(links, "checkpoint")


@contextlib.contextmanager
def _orbax() -> Iterator[Any]:
    """Yield a checkpointer that waits for no other host, as each holds the whole state.

    Its threads would log pages about any error that it raises, so they are silenced.
    """
    import orbax.checkpoint as ocp  # It takes 0.3 s, and `Training` may never need it.

    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)

    def silence(record: logging.LogRecord) -> bool:
        return False

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("absl", "asyncio")):
            logger.addFilter(silence)
            stack.callback(logger.removeFilter, silence)
        yield ocp.Checkpointer(handler, multiprocessing_options=alone)
