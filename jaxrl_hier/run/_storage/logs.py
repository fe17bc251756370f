"""Metrics on disk: `metrics.jsonl` is the record, and TensorBoard's events mirror it."""

import contextlib
import json
import os
import time
import warnings
import zlib
from collections.abc import Iterable
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from jaxrl_hier._errors import UsageError
from jaxrl_hier.run._storage.files import open_to_append, read, replace, writing_to

Row = dict[str, float]
LOG, DROPPED = "metrics.jsonl", "metrics.dropped.jsonl"


def read_rows(run: Path) -> list[Row]:
    """Return the rows that can be read. A crash can leave half of one at the end."""
    lines = _lines(run)
    rows = list(map(_parse, lines))
    if damaged := [line for line, row in zip(lines[:-1], rows, strict=False) if not row]:
        warnings.warn(
            f"{run / LOG} has text that is not a row of metrics, which is left out: "
            f"{damaged[0][:60]!r}",
            stacklevel=2,
        )
    return [row for row in rows if row]


def last_logged_step(run: Path) -> float:
    return max((row["step"] for row in map(_parse, _lines(run)) if row), default=0)


def checksum(rows: Iterable[Row], so_far: int = 0) -> int:
    """Return a CRC-32 of the rows' values, which does not depend on how they are written."""
    for row in rows:
        so_far = zlib.crc32(repr(sorted((k, float(x)) for k, x in row.items())).encode(), so_far)
    return so_far


def _lines(run: Path) -> list[str]:
    try:
        text = read(run, LOG).decode("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{run / LOG} is not in UTF-8. Save it in that encoding.") from None
    return [line for line in text.splitlines() if line.strip()]


def _parse(line: str) -> Row | None:
    with contextlib.suppress(ValueError, AttributeError):
        row = json.loads(line)
        are_numbers = all(isinstance(x, int | float) for x in row.values())
        if are_numbers and isinstance(row.get("step"), int) and "seconds" in row:
            return row
    return None


class MetricsLog:
    """Appends rows to those up to the step from which the run goes on.

    Later rows, and lines that are not rows, move to `metrics.dropped.jsonl`. If the log is not
    whole, the old events may be the only copy of its lost rows, so they are kept under a new name.

    Attributes:
        step: the step of the last row, or 0.
        summary: how many rows there are, and their checksum.
    """

    def __init__(self, run: Path, step: int, *, is_whole: bool) -> None:
        self._path = run / LOG
        kept = self._keep_until(step)
        self.step = kept[-1]["step"] if kept else 0
        self.summary = {"rows": len(kept), "checksum": checksum(kept)}
        self._file = open_to_append(self._path)

        # Event files cannot be cut, so a new one replaces them. A new name makes a viewer reload.
        for old in run.glob("events.out.tfevents.*.jaxrl-hier"):
            with contextlib.suppress(PermissionError):  # on Windows, while a viewer has it open
                if is_whole:
                    old.unlink()
                else:  # TensorBoard reads every file that has "tfevents" in its name
                    old.rename(old.with_name(old.name.replace("tfevents", "old")))
        self._events_path = run / f"events.out.tfevents.{time.time():.6f}.jaxrl-hier"
        self._events = RecordWriter(str(self._events_path))
        self._events.write(
            Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
        )
        self._origin = time.time() - (kept[-1]["seconds"] if kept else 0)
        self._mirror(kept)

    def write(self, row: Row) -> None:
        line = json.dumps(row).encode() + b"\n"
        with writing_to(self._path):
            if self._file.write(line) != len(line):
                raise OSError(f"Cannot write to {self._path}: the disk is full.")
        self.step, rows = row["step"], self.summary["rows"] + 1
        self.summary = {"rows": rows, "checksum": checksum([row], self.summary["checksum"])}
        self._mirror([row])

    def sync(self) -> None:
        with writing_to(self._path):
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
        with contextlib.suppress(OSError):  # it is flushed with each row, which raised this first
            self._events.close()

    def _keep_until(self, step: int) -> list[Row]:
        run, kept, kept_lines, dropped = self._path.parent, [], [], []
        for line in _lines(run):
            if (row := _parse(line)) and row["step"] <= step:
                kept.append(row)
                kept_lines.append(line + "\n")
            else:
                dropped.append(line + "\n")
        if dropped:
            replace(run / DROPPED, read(run, DROPPED) + "".join(dropped).encode())
        data = "".join(kept_lines).encode()
        if read(run, LOG) != data:
            replace(self._path, data)
        return kept

    def _mirror(self, rows: Iterable[Row]) -> None:
        with writing_to(self._events_path):
            for row in rows:
                values = [Summary.Value(tag=k, simple_value=row[k]) for k in row if k != "step"]
                when, summary = self._origin + row["seconds"], Summary(value=values)
                event = Event(wall_time=when, step=int(row["step"]), summary=summary)
                self._events.write(event.SerializeToString())
            self._events.flush()
