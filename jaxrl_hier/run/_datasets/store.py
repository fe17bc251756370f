"""Minari's local store of datasets, which lies under `MINARI_DATASETS_PATH` or in `~/.minari`."""

import importlib
import re
import urllib.parse
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import UsageError

ACTION_REPEAT = "jaxrl_hier_action_repeat"
"""Each exported episode has this info. Minari's tools copy infos, and drop a dataset's metadata."""


def import_minari() -> Any:
    try:
        importlib.import_module("h5py")
        importlib.import_module("minari.dataset._storages")  # Minari itself imports this late.
        return importlib.import_module("minari")
    except ModuleNotFoundError:
        raise UsageError("This needs the data extra. Run: pip install 'minari[hdf5]'") from None


def dataset_folder(dataset_id: str) -> Path:
    """Return where a dataset lies or would lie, or refuse an id that Minari cannot take."""
    minari = import_minari()
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise UsageError(
            f"{dataset_id!r} is not a Minari id. Write NAME-vN or NAMESPACE/NAME-vN, such as "
            "pendulum/expert-v0."
        ) from None
    return Path(minari.storage.get_dataset_path(dataset_id))


def stored_name(key: object) -> str:
    """Return a dict's key as a name that HDF5 can hold. What it cannot is escaped as in a URL."""

    def escaped(match: re.Match[str]) -> str:
        return urllib.parse.quote(match[0], safe="", errors="surrogatepass")

    name = re.sub("[/\0\ud800-\udfff]", escaped, str(key))
    return {"": "%", ".": "%2E"}.get(name, name)
