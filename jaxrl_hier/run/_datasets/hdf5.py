"""Writing episodes through HDF5, which crashes the process after one of its writes has failed."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

_BYTES_OF_A_BATCH, _BYTES_OF_AN_EPISODE = 2**22, 2**15


def append_episodes(storage: Any, buffers: Iterable[Any]) -> None:
    """Add `EpisodeBuffer`s to Minari's HDF5 storage. A full disk raises an `OSError`."""
    path = storage._file_path

    def append(batch: list[Any]) -> None:
        with _UnfailingFile(path) as file:
            storage._file_path = file
            storage.update_episodes(batch)
        if file.error:
            raise file.error

    with ThreadPoolExecutor(1) as thread:  # There Ctrl-C cannot make a write fail.
        for batch in _in_batches(buffers):
            thread.submit(append, batch).result()


def _in_batches(buffers: Iterable[Any]) -> Iterator[list[Any]]:
    """Group short episodes, since Minari opens its files anew for each call."""
    batch, size = [], 0
    for buffer in buffers:
        batch.append(buffer)
        size += _BYTES_OF_AN_EPISODE + sum(x.nbytes for x in jax.tree.leaves(vars(buffer)))
        if size >= _BYTES_OF_A_BATCH:
            yield batch
            batch, size = [], 0
    yield batch


class _UnfailingFile(io.FileIO):
    """Keeps its first `error` from HDF5. From then on, what is written stays in memory."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "r+")
        self.error: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        start, data, count = self.tell(), memoryview(data).cast("B"), 0
        while count < len(data) and not self.error:
            with self._noting_failure():
                count += super().write(data[count:])
        if self.error:
            self._unwritten.append((start, bytes(data)))
            self.seek(start + len(data))
        return len(data)

    def readinto(self, buffer: Any) -> int:
        start, buffer, count = self.tell(), memoryview(buffer).cast("B"), 0
        with self._noting_failure():
            count = super().readinto(buffer) or 0
        buffer[count:] = bytes(len(buffer) - count)
        for at, data in self._unwritten:
            if (low := max(at, start)) < (high := min(at + len(data), start + len(buffer))):
                buffer[low - start : high - start] = data[low - at : high - at]
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        with self._noting_failure():
            super().truncate(size)
        return size or 0

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
