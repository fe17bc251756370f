"""A dataset's metadata and episodes as they were recorded, read without running any of its code.

`minari.load_dataset` makes the environment that the metadata names if a space is missing. Minari
also opens an image in whatever format it claims, which for PostScript starts Ghostscript.
"""

import contextlib
import io
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from PIL import Image

from jaxrl_hier._errors import UsageError, require, suggestion
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._images import nest_spaces
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest
from jaxrl_hier.run._datasets.store import ACTION_REPEAT, dataset_folder, import_minari

SPACES = ("observation_space", "action_space")


class Recorded:
    """A dataset in the local store.

    Attributes:
        spaces: those of `SPACES` that the metadata states.
    """

    def __init__(self, name: str) -> None:
        self.name, self._minari, self._path = name, import_minari(), dataset_folder(name) / "data"
        if not self._path.exists():
            near = ""
            # Other datasets may be damaged in any way.
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                near = suggestion(name, self._minari.list_local_datasets())
            raise UsageError(
                f"There is no dataset {name} in {self._path.parent}.{near} Write one with "
                "`jaxrl-hier export`, fetch it with `minari download`, or set MINARI_DATASETS_PATH."
            )
        with self._reading():
            self._metadata = _metadata(name)
            if (version := self._metadata["minari_version"]) not in (
                self._minari.supported_dataset_versions
            ):
                raise ValueError(f"Minari {self._minari.__version__} lacks version {version!r}.")
            parse = self._minari.serialization.deserialize_space
            self.spaces: dict[str, Space] = {
                kind: parse(self._metadata[kind]) for kind in SPACES if kind in self._metadata
            }

    def env_spec(self) -> dict[str, Any]:
        """Return the environment that the dataset names, as plain data."""
        with self._reading():
            return dict(json.loads(self._metadata.get("env_spec") or "{}"))

    def wrappers(self) -> set[str]:
        """Return the names of the wrappers through which the dataset was recorded."""
        named = self.env_spec().get("additional_wrappers") or ()
        with self._reading():
            return {str(wrapper["name"]) for wrapper in named}

    def episodes(
        self, observation_space: Space, action_space: Space, *, first: int | None = None
    ) -> Iterator[Any]:
        """Yield Minari's `EpisodeData` for all episodes, or the `first` few, that have a step."""
        own = {"observations": observation_space, "actions": action_space}
        with self._reading():
            ids = range(self._metadata["total_episodes"])[:first]
            if self._metadata["data_format"] == "hdf5":
                _require_self_contained(self._path / "main_data.hdf5", ids)
            storage = self._minari.dataset._storages.get_minari_storage(
                self._metadata["data_format"]
            )(self._path, *map(self._undecoded, own.values()), jpeg_encoding=False)
            for fields in storage.get_episodes(ids):
                if len(fields["rewards"]):
                    fields |= {name: self._decoded(x, fields[name]) for name, x in own.items()}
                    yield self._minari.EpisodeData(**fields | {"infos": fields["infos"] or {}})

    def action_repeats(self, episode: Any = None) -> set[int]:
        """Return an episode's action repeat, or else all that the dataset and its parts declare."""
        with self._reading():
            if episode is not None and ACTION_REPEAT in episode.infos:
                found = np.unique(episode.infos[ACTION_REPEAT]).tolist()
            else:
                found = _declared_repeats(self.name, set())
        require(
            found and all(type(x) is int and x >= 1 for x in found),
            f"The action repeat of the dataset {self.name} must be a whole number of 1 or more, "
            f"but it is {found}. Correct the dataset.",
        )
        return set(found)

    def _is_jpeg(self, space: Space) -> bool:
        is_image = self._minari.dataset.minari_storage.is_image_space(space)
        return bool(is_image and self._metadata.get("jpeg_encoding", True))

    def _undecoded(self, space: Space) -> Space:
        """Hide the images from Minari, which then hands over their bytes."""
        return nest_spaces(space, [Space() if self._is_jpeg(x) else x for x in leaf_spaces(space)])

    def _decoded(self, space: Space, values: PyTree) -> PyTree:
        def image(stored: Any) -> np.ndarray:
            if np.ndim(stored) > 1:  # Early versions of Minari did not compress.
                return stored
            return np.array(Image.open(io.BytesIO(stored), formats=["JPEG"]))

        pairs = zip(leaf_spaces(space), leaf_values(space, values), strict=True)
        return nest(
            space, [np.stack([*map(image, x)]) if self._is_jpeg(s) else x for s, x in pairs]
        )

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Damage surfaces as nearly any kind of error.
            cause = f"{type(error).__name__}: {error}".partition("\n")[0].rstrip(".")
            raise UsageError(
                f"The dataset in {self._path.parent} cannot be read. {cause}. Fetch, record or "
                "export it again."
            ) from error


def _metadata(name: str) -> dict[str, Any]:
    return dict(json.loads((dataset_folder(name) / "data" / "metadata.json").read_bytes()))


def _declared_repeats(name: str, seen: set[str]) -> list[Any]:
    """Follow the metadata to the parts of a combined dataset. With no word on it, a repeat is 1."""
    seen.add(name)
    metadata = _metadata(name) if (dataset_folder(name) / "data").exists() else {}
    parts = metadata.get("combined_datasets") or []
    if "action_repeat" in metadata or not parts:
        return [metadata.get("action_repeat", 1)]
    return [x for part in parts if part not in seen for x in _declared_repeats(part, seen)]


def _require_self_contained(path: Path, ids: range) -> None:
    """Refuse episodes that take their contents from other files, which may be private."""
    import h5py

    def inspect(group: Any, name: str) -> None:
        is_link = group.get(name, getlink=True, getclass=True) in (h5py.SoftLink, h5py.ExternalLink)
        if not is_link and isinstance(item := group[name], h5py.Group):
            for inner in item:
                inspect(item, inner)
        elif is_link or item.external or item.is_virtual:
            raise ValueError(f"Its entry {f'{group.name}/{name}'.lstrip('/')!r} is a link.")

    with h5py.File(path, "r") as file:
        for i in ids:
            inspect(file, f"episode_{i}")
