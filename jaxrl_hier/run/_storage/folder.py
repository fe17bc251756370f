"""A run's folder: who may write to it, and the two files that say what it is."""

import contextlib
import dataclasses
import errno
import json
import os
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.nested import Settings, merge
from jaxrl_hier.core._trees import is_under
from jaxrl_hier.run._config.schema import RunConfig, check, differences, preset_under
from jaxrl_hier.run._config.yaml_io import dump_settings, read_settings
from jaxrl_hier.run._storage import older_runs
from jaxrl_hier.run._storage.files import (
    entries,
    read,
    replace,
    require_plain,
    saved_steps,
)
from jaxrl_hier.run._storage.logs import LOG, Row, checksum, last_logged_step, read_rows
from jaxrl_hier.run._storage.migrations import FORMAT_VERSION
from jaxrl_hier.run._storage.record.history import conditions, resumed
from jaxrl_hier.run._storage.record.origin import is_same_source
from jaxrl_hier.run._storage.record.stored_settings import (
    CHECKSUMS,
    has_checksum,
    read_stored,
    settings_checksum,
)
from jaxrl_hier.run._storage.record.user_code import (
    code_hashes,
    has_changed,
    last_hashes,
    relocated,
    without_folders,
)
from jaxrl_hier.run._storage.trust.facts import (
    claim,
    objections,
    record_folder,
    remember,
    require_trusted,
)
from jaxrl_hier.run._storage.upgrade import upgraded

ARM_FILE = "arm.json"
_LOCK = ".jaxrl-hier.lock"
_RUN_ENTRIES = {"run.json", "config.yaml", LOG, "checkpoints"}
_WATCHING = (
    "eval",
    "log_every",
    "checkpoint_seconds",
    "snapshot_every",
    "video",
    "env.workers",
    "env.worker_timeout",
)
_OPTIONAL_TYPES = {
    **dict.fromkeys(("code", "init_from_checkpoint", *older_runs.COPIES), dict),
    **{"path": str, "init_from": str, "init_from_seed": int, "history": list, CHECKSUMS: list},
}


def seed_folder(parent: Path, seed: int) -> Path:
    return parent / f"seed-{seed}"


def settings_of_new_seeds(parent: Path, preset: str, explicit: Settings) -> Settings:
    """Return the settings of a seed that has begun in a folder, if the `explicit` ones resume it.

    New seeds then match it, whatever has become of the preset and the defaults since.
    """
    seeds = (RunFolder(parent / x) for x in sorted(entries(parent)) if x.startswith("seed-"))
    if folder := next((x for x in seeds if x.holds_run()), None):
        with contextlib.suppress(UsageError):  # It is refused when its own turn comes, if it does.
            return dataclasses.asdict(folder.wanted(preset, explicit))
    return explicit


def decides_result(setting: str) -> bool:
    """Tell whether a dotted setting bears on training, and not only on how it is watched."""
    return not is_under(setting, _WATCHING)


def read_config_file(file: str | os.PathLike[str], preset: str, *, trust: bool = False) -> Settings:
    """Read a file of settings, which the user wrote unless it is a run's own `config.yaml`.

    That one follows the files that moved with it, and needs the same trust as its run.
    """
    path = Path(file).expanduser()
    folder = RunFolder(path.parent)
    if path.name != "config.yaml" or not folder.holds_run():
        claim(settings := read_settings(file))
        return upgraded(settings, preset, trusted=True)
    settings = upgraded(read_settings(require_plain(folder.path, path.name)))
    with contextlib.suppress(UsageError):
        settings = relocated(settings, folder.path, folder.record() or {})
    if trust:
        _grant(settings)
    require_trusted(settings, folder.path)
    return upgraded(settings, trusted=True)


def _grant(settings: Settings) -> None:
    if not remember(settings):
        warnings.warn(
            f"Cannot write to {record_folder()}, so the trust ends with this process.", stacklevel=3
        )


def _discard_if_foreign(lock: Path) -> None:
    """Locking may empty a file, so whatever is not an empty file of ours makes way for one."""
    with contextlib.suppress(FileNotFoundError):
        status = lock.lstat()
        if not stat.S_ISREG(status.st_mode) or (status.st_nlink > 1 and status.st_size):
            lock.unlink()


class RunFolder:
    """Reads a run's files with checks for damage, and writes `run.json` and `config.yaml`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()

    def holds_run(self) -> bool:
        """Tell whether a run has begun here, even if some of its files are lost."""
        names = entries(self.path)
        has_record = "run.json" in names and len(names & _RUN_ENTRIES) > 1
        has_checkpoint = any(self.path.glob("checkpoints/*/manifest.json"))
        return has_record or has_checkpoint or (LOG in names and self._has_lock())

    def record(self) -> dict[str, Any] | None:
        """Return `run.json`, or None if there is no run here yet. Refuse a stranger's folder."""
        require(not os.path.isfile(self.path), f"{self.path} is a file. Name a folder.")
        if not (names := entries(self.path)):
            return None
        file = require_plain(self.path, "run.json")
        try:
            record = json.loads(file.read_bytes())
            require(record["package"] == "jaxrl_hier" and record["format_version"] >= 1, "")
            if record["format_version"] <= FORMAT_VERSION:
                require(isinstance(record["preset"], str), "")
                for key, kind in _OPTIONAL_TYPES.items():
                    require(isinstance(record.get(key, kind()), kind), "")
                for stretch in record.get("history", []):
                    require(stretch["step"] >= 0 and isinstance(stretch["code"], dict), "")
        except (OSError, ValueError, LookupError, TypeError):
            inner = min(self.path.glob("*/run.json"), default=None)
            remedy = f"Name a new folder, or a run such as {inner.parent}." if inner else ""
            raise UsageError(
                f"{file} is {'damaged' if file.exists() else 'missing'}. Restore it."
                if self.holds_run()
                else f"{self.path} is not a jaxrl-hier run, and holds {min(names)!r}. "
                + (remedy or "Name another folder.")
            ) from None
        require(
            record["format_version"] <= FORMAT_VERSION,
            f"{file} has format {record['format_version']}, which needs a newer jaxrl_hier. "
            "Upgrade it.",
        )
        return record

    def settings(self) -> Settings | None:
        """Return the stored settings as they are spelled now, or None if no run has begun here.

        This imports no code.
        """
        if (record := self.record()) is None or entries(self.path) & _RUN_ENTRIES == {"run.json"}:
            return None
        return upgraded(read_stored(self.path / "config.yaml", record))

    def trust(self) -> None:
        """Let the code that the run names be run from now on. This imports none of it."""
        _grant(self._located_settings())

    def config(self) -> RunConfig | None:
        """Return the stored settings checked and complete, with the user's files where they are.

        This imports the code that they name, so it refuses a run that the user has not trusted.
        """
        if not (settings := self._located_settings()):
            return None
        require_trusted(settings, self.path)
        file = self.path / "config.yaml"
        try:
            config = check(settings := upgraded(settings, trusted=True))
        except UsageError as error:
            raise UsageError(f"In {file}: {error}") from error
        if not has_checksum(self.record() or {}):
            older_runs.warn_of_lost_settings(file, settings["agent"], config.agent)
        return config

    def rows(self) -> list[Row]:
        """Return the rows of metrics, with a warning if some are lost or were edited."""
        rows = read_rows(self.path)
        self._check_rows(rows)
        return rows

    def check_log(self) -> bool:
        """Tell whether the log has the rows that the last checkpoint saw, and warn if not."""
        return self._check_rows(read_rows(self.path))

    def wanted(self, preset: str, explicit: Settings) -> RunConfig:
        """Return the settings of a new run, or the stored ones under the explicit ones.

        A stored run may get more steps, and settings that change no result. Others are refused.
        Code that the caller names with the same arguments as the run needs no other trust.
        """
        if objections(self._located_settings()):
            with contextlib.suppress(UsageError):  # They may be valid only over the stored ones.
                given = merge({"env.id": ""}, preset_under(preset, explicit))
                remember(dataclasses.asdict(check(given)))
        if not (stored := self.config()):
            return check(preset_under(preset, explicit))
        wanted = check(merge(dataclasses.asdict(stored), explicit))
        if set(wanted.env.goal_info) <= set(stored.env.goal_info):  # The run has found the others.
            env = dataclasses.replace(wanted.env, goal_info=stored.env.goal_info)
            wanted = dataclasses.replace(wanted, env=env)
        wanted = wanted.with_mask_in_info(stored.env.mask_in_info)
        refused = {k: x for k, x in differences(stored, wanted).items() if decides_result(k)}
        if wanted.steps > stored.steps:
            del refused["steps"]
        record = self.record() or {}
        if stored.init_from and wanted.init_from and "run" in merge(explicit).get("init_from", {}):
            old, new = stored.init_from.run, wanted.init_from.run
            has_yet_to_load = old == new and not self.last_step()
            require(
                has_yet_to_load or is_same_source(Path(old), Path(new), self.path, record),
                f"{self.path} began from the run that was in {old}, and {new} does not hold that "
                "run. Leave out --init-from to resume it, or name another folder.",
            )
            refused.pop("init_from.run", None)
        began_as = record["preset"]
        has_same_name = without_folders(began_as) == without_folders(preset)
        if preset != began_as and not (has_same_name and preset == stored.agent["id"]):
            refused["preset"] = (began_as, preset)
        lines = [f"  {key}: stored {old!r}, given {new!r}" for key, (old, new) in refused.items()]
        require(
            not refused,
            "\n".join([f"{self.path} holds a run with other settings:", *lines])
            + "\nLeave them out to resume it, or name another folder. Steps may grow, and these "
            f"may change: {', '.join(_WATCHING)}.",
        )
        return wanted

    def require_sweep_or_empty(self) -> None:
        """Refuse a folder that holds one run, or a stranger's files."""
        require(not os.path.isfile(self.path), f"{self.path} is a file. Name a folder.")
        names = entries(self.path)
        has_begun = self._has_lock() and names.isdisjoint(_RUN_ENTRIES)
        require(
            not names or has_begun or any(self.path.glob(f"*/{ARM_FILE}")),
            f"{self.path} is not a sweep, and is not empty. Name another folder.",
        )

    def last_step(self) -> int:
        """Return the step of the newest checkpoint, or 0."""
        return max(saved_steps(self.path), default=0)

    def is_finished(self, steps: int) -> bool:
        """Tell whether both the checkpoints and the log have reached a step."""
        return min(self.last_step(), last_logged_step(self.path)) >= steps

    def was_stopped(self) -> bool:
        """Tell whether a callback has stopped the run, which has not been resumed since."""
        return "stopped_at" in (self.record() or {})

    def note_stop(self, step: int) -> None:
        self._write_record((self.record() or {}) | {"stopped_at": step})

    @contextlib.contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        """Be the folder's one writer. The system frees the lock if the process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            _discard_if_foreign(self.path / _LOCK)
            lock = filelock.FileLock(self.path / _LOCK).acquire(blocking=wait)
        except filelock.Timeout:
            raise UsageError(
                f"Another process is training in {self.path}. Stop it, or name another folder."
            ) from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise UsageError(f"Cannot write to {self.path}: {error.strerror}.") from None
        with lock:
            yield

    def create(
        self,
        preset: str,
        config: RunConfig,
        data_digest: str | None = None,
        origin: dict[str, Any] | None = None,
    ) -> None:
        """Begin a run. The `origin` holds the entries that describe what `init_from` loaded."""
        settings = dataclasses.asdict(config)
        remember(settings)
        record = {
            "package": "jaxrl_hier",
            "format_version": FORMAT_VERSION,
            "preset": preset,
            **conditions(settings),
            **(origin or {}),
            "path": str(self.path),
            CHECKSUMS: [settings_checksum(settings)],
        }
        self._write_record(record | ({"data": data_digest} if data_digest else {}))
        replace(self.path / "config.yaml", dump_settings(settings).encode())

    def update(self, config: RunConfig, origin: dict[str, Any] | None = None) -> None:
        """Store all with which a run is about to go on from its last checkpoint.

        A run that has no checkpoint starts afresh, so it takes the `origin` of what it loads now.
        """
        record, old, new = self.record() or {}, self.settings() or {}, dataclasses.asdict(config)
        step = self.last_step()
        record = resumed(record, old, new, step) | ({} if step else origin or {})
        remember(new)
        record = {k: x for k, x in record.items() if k not in ("stopped_at", *older_runs.COPIES)}
        record |= {"format_version": FORMAT_VERSION, "path": str(self.path)}
        before, after = map(settings_checksum, (read_settings(self.path / "config.yaml"), new))
        if old != merge(new) or before != after:  # After a crash, config.yaml has either checksum.
            self._write_record(record | {CHECKSUMS: [before, after]})
            replace(self.path / "config.yaml", dump_settings(new).encode())
        self._write_record(record | {CHECKSUMS: [after]})

    def require_same_data(self, dataset: str | None, digest: str | None) -> None:
        require(
            (self.record() or {}).get("data") == digest,
            f"The dataset {dataset} has changed since this run began. Its hash is in "
            f"{self.path / 'run.json'}. Restore the dataset, or go on in another folder with "
            "--init-from.",
        )

    def warn_of_changed_code(self, config: RunConfig) -> None:
        stored = last_hashes(self.record() or {})
        for reference, digest in code_hashes(dataclasses.asdict(config)).items():
            if has_changed(reference, digest, stored):
                warnings.warn(
                    f"The file behind {reference} has changed since this run last trained. "
                    f"Its hash is in {self.path / 'run.json'}.",
                    stacklevel=2,
                )

    def _has_lock(self) -> bool:
        return os.path.lexists(self.path / _LOCK)

    def _located_settings(self) -> Settings:
        return relocated(self.settings() or {}, self.path, self.record() or {})

    def _check_rows(self, rows: list[Row]) -> bool:
        step = self.last_step()
        try:
            log = json.loads(read(self.path, "checkpoints", str(step), "manifest.json"))["log"]
            is_whole = checksum(rows[: log["rows"]]) == log["checksum"]
        except (OSError, ValueError, LookupError, TypeError):
            is_whole = not step or older_runs.has_due_rows(rows, step, self.settings() or {})
        if not is_whole:
            warnings.warn(
                f"{self.path / LOG} has lost rows or was edited since step {step} was saved.",
                stacklevel=3,
            )
        return is_whole

    def _write_record(self, record: dict[str, Any]) -> None:
        data = (json.dumps(record, indent=2) + "\n").encode()
        if read(self.path, "run.json") != data:
            replace(self.path / "run.json", data)
