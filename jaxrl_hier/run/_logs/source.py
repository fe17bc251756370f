"""What `data` may be beside a Minari id: a file, arrays or a DataFrame."""

import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.run._config.schema import IN_MEMORY, RunConfig, TableConfig, is_file_name
from jaxrl_hier.run._logs.arrays import read_arrays
from jaxrl_hier.run._logs.log import Log
from jaxrl_hier.run._logs.tables import read_table, read_table_file


def as_setting(data: Any) -> tuple[str | None, Any]:
    """Return the setting `data` for what a caller has passed, and any data that is in memory."""
    if data is None or isinstance(data, str | os.PathLike):
        return None if data is None else os.fspath(data), None
    require(
        isinstance(data, Mapping) or hasattr(data, "iloc"),
        f"data must be a Minari id, a file, a dict of arrays or a DataFrame, not a "
        f"{type(data).__name__}.",
    )
    return IN_MEMORY, data


def read_log(config: RunConfig, held: Any = None) -> Log | None:
    """Return the run's log, which may be `held` in memory. A Minari dataset is none."""
    name, table = config.data or "", config.table or TableConfig()
    if name == IN_MEMORY:
        require(held is not None, "This run's data was passed in Python. Pass it again as data.")
        name = "the data"
    elif is_file_name(name):
        require(os.path.isfile(name), f"There is no file {name}.")
        is_archive = name.lower().endswith(".npz")
        held = _open_archive(name) if is_archive else read_table_file(Path(name), table)
        name = Path(name).name
    else:
        held = None
    is_table = hasattr(held, "iloc")
    require(is_table or not config.table, f"The settings under table need one, and {name} is none.")
    if is_table:
        log, held = read_table(name, held, table), None
        if arrow := sys.modules.get("pyarrow"):  # It would keep the memory of a Parquet file.
            arrow.default_memory_pool().release_unused()
        return log
    return None if held is None else read_arrays(name, held)


def _open_archive(name: str) -> Mapping[str, Any]:
    try:
        require(zipfile.is_zipfile(name), "It is no zip archive.")
        return np.load(name)
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise UsageError(f"{name} cannot be read as an NPZ file. {error}") from None
