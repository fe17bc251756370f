"""A new dataset is written aside, and enters Minari's store whole or not at all."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import filelock

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.run._datasets.store import dataset_folder, import_minari
from jaxrl_hier.run._storage.files import sync

_SCRATCH, _LOCK, _TREE = ".jaxrl-hier-export-", "lock", "tree"
_SECONDS_TO_LOCK = 60


def require_free(dataset: str) -> None:
    """Refuse an id that is taken, or under which Minari would not find a dataset again."""
    folder, ids = dataset_folder(dataset), import_minari().dataset.minari_dataset
    require(
        not os.path.lexists(folder),
        f"The dataset {dataset} exists in {folder}. Name another version.",
    )
    plain = PurePosixPath(ids.gen_dataset_id(*ids.parse_dataset_id(dataset)))
    require(str(plain) == dataset, f"Minari would list {dataset} as {plain}. Write that.")
    require(
        "data" not in plain.parts,
        "Minari takes a folder named data for a dataset's contents. Name another namespace.",
    )
    for namespace in folder.parents[: len(plain.parts) - 1]:
        require(
            not (namespace / "data").exists(),
            f"{namespace} is a dataset, which cannot hold another. Name another namespace.",
        )


@contextlib.contextmanager
def staged(dataset: str) -> Iterator[Path]:
    """Yield an empty folder, which becomes the dataset if the block ends without an error."""
    minari = import_minari()
    root = minari.storage.get_dataset_path().absolute()  # Minari cannot size up a relative path.
    _remove_scraps(root)
    with (
        tempfile.TemporaryDirectory(dir=root, prefix=_SCRATCH) as scratch,
        filelock.FileLock(Path(scratch, _LOCK)),
    ):
        tree, namespaces = Path(scratch, _TREE), PurePosixPath(dataset).parents[-2::-1]
        (tree / dataset).mkdir(parents=True)
        for namespace in namespaces:
            (tree / namespace / minari.namespace.NAMESPACE_METADATA_FILENAME).write_text("{}")
        yield tree / dataset
        for path in tree.rglob("*"):
            sync(path)
        # One move brings the namespaces that are new. It fails on a folder that holds anything.
        for name in (*namespaces, PurePosixPath(dataset)):
            try:
                (tree / name).rename(root / name)
                return
            except OSError:
                if not os.path.lexists(root / name):
                    raise
        raise UsageError(f"Another {dataset} has been written meanwhile. Name another version.")


def _remove_scraps(root: Path) -> None:
    """Remove what killed exports have left. The system has freed their locks."""
    for scratch in root.glob(f"{_SCRATCH}*"):
        with contextlib.suppress(OSError):  # It is in use, or another user's.
            # An export makes its tree only after it has taken its lock.
            is_old = time.time() - scratch.stat().st_mtime > _SECONDS_TO_LOCK
            if not scratch.is_symlink() and (is_old or (scratch / _TREE).exists()):
                filelock.FileLock(scratch / _LOCK).acquire(blocking=False).lock.release()
                shutil.rmtree(scratch)
