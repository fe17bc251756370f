"""One run as a report sees it. Reading it imports none of its code, and follows no link in it."""

import contextlib
import dataclasses
import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier._settings.references import split_file_reference
from jaxrl_hier.core._trees import is_under
from jaxrl_hier.run._config.schema import EnvConfig, RunConfig, agent_parts, describe
from jaxrl_hier.run._storage import older_runs
from jaxrl_hier.run._storage.files import read_json
from jaxrl_hier.run._storage.folder import ARM_FILE, RunFolder, decides_result
from jaxrl_hier.run._storage.logs import Row
from jaxrl_hier.run._storage.record.user_code import without_folders
from jaxrl_hier.run._storage.trust.named_code import named_code

SOURCE = "init_from.run"
_DEFAULT_RUN = RunConfig(env=EnvConfig(id=""), agent={})


@dataclasses.dataclass(frozen=True)
class Value:
    """A setting as runs are compared by it. Code, data and starting runs go by their contents."""

    text: str
    digest: str
    shown: str = dataclasses.field(compare=False)
    """This is how the setting appears in an arm's name."""


class Result(NamedTuple):
    """One run. If it belongs to a sweep and has not begun, it has no rows."""

    path: Path
    env: str
    name: str
    """The name that a sweep or `by` gives the run, or else its preset."""
    seed: int
    settings: dict[str, Any]
    """The dotted settings, with the "preset". They are empty if no run of the arm has begun."""
    identity: dict[str, Value]
    """Pooled runs share these settings."""
    rows: list[Row]
    is_in_sweep: bool
    stopped_at: int | None = None
    """A callback stopped the run at this step."""
    source_seed: int | None = None
    """This is the seed of the run that it started from."""
    source_step: int | None = None
    """That run was loaded from this step."""
    arm: str = ""
    """The name, with whatever tells this run's arm from others of that name."""

    @property
    def state(self) -> str:
        """This is "finished", "stopped early", "unfinished" or "not begun"."""
        if not self.rows:
            return "not begun"
        if (step := self.rows[-1]["step"]) >= self.settings["steps"]:
            return "finished"
        return "stopped early" if step >= (self.stopped_at or math.inf) else "unfinished"

    @property
    def finished(self) -> bool:
        """The run ended as it was meant to: at its last step, or where a callback stopped it."""
        return self.state in ("finished", "stopped early")

    def rows_with(self, metric: str) -> list[Row]:
        return [row for row in self.rows if math.isfinite(row.get(metric, math.nan))]

    def last(self, metric: str) -> float | None:
        """Return a metric's last finite value."""
        return next((row[metric] for row in reversed(self.rows_with(metric))), None)


def is_plain_file(file: Path) -> bool:
    return not file.is_symlink() and file.is_file()


def read_arm(folder: Path) -> dict[str, Any]:
    """Return what a sweep wrote about the arm in a folder, or nothing for another folder."""
    file, remedy = folder / ARM_FILE, "Delete it, or run the sweep again to rewrite it."
    arm = read_json(file, {"name": str, "place": int, "env": str, "seeds": list}, remedy)
    require(all(isinstance(x, int) for x in arm.get("seeds", ())), f"{file} is damaged. {remedy}")
    return arm


def read_run(path: Path, metric: str | None) -> Result:
    """Return a run, whose identity includes the settings that decide how the metric is taken."""
    result, folder = read_description(path, metric), RunFolder(path)
    arm = read_arm(folder.path.parent) or read_arm(path.parent)
    return result._replace(
        name=arm.get("name", result.name), rows=folder.rows(), is_in_sweep=bool(arm)
    )


def read_description(path: Path, metric: str | None) -> Result:
    """Return a run without its rows and its sweep."""
    folder = RunFolder(path)
    record, stored = folder.record() or {}, folder.settings() or {}
    require(stored, f"There is no run in {folder.path}.")
    settings = {"preset": without_folders(record["preset"])} | _with_defaults(stored)
    stop, step = record.get("stopped_at"), record.get("init_from_checkpoint", {}).get("step")
    unnoted_seed = older_runs.source_seed(str(settings.get(SOURCE)), settings["seed"])
    return Result(
        path=folder.path,
        env=describe("env", without_folders(settings["env.id"])),
        name=settings["preset"],
        seed=settings["seed"],
        settings=settings,
        identity=_identity(settings, record, metric),
        rows=[],
        is_in_sweep=False,
        stopped_at=stop if isinstance(stop, int) else None,
        source_seed=record.get("init_from_seed", unnoted_seed),
        source_step=step if isinstance(step, int) else None,
    )


def describe_source(run: str, checkpoint: object) -> str:
    """Name a starting run by the end of its path, with its checkpoint unless that is the last."""
    end = "/".join(re.split(r"[/\\]", run)[-2:])
    return f"init_from={end}" + ("" if checkpoint == "last" else f":{checkpoint}")


def _identity(
    settings: dict[str, Any], record: dict[str, Any], metric: str | None
) -> dict[str, Value]:
    hashes = record.get("code", {})
    hashes = {without_folders(name): digest for name, digest in hashes.items()} | hashes
    scoring = ("eval.max_steps", "eval.sample", (metric or "").replace("eval/", "eval.metrics."))
    covered = ("seed", "env.goal_info", "env.mask_in_info", "init_from.checkpoint")
    identity = {
        key: _comparable(key, value, hashes)
        for key, value in settings.items()
        if key in scoring or (decides_result(key) and key not in covered)
    }
    if record.get("data"):
        identity["data"] = Value("", str(record["data"]), identity["data"].shown)
    if SOURCE in settings:
        run, checkpoint = str(settings[SOURCE]), settings.get("init_from.checkpoint", "last")
        digest = str(record.get("init_from") or "")
        text = "" if digest else f"{run}:{checkpoint}"
        identity[SOURCE] = Value(text, digest, describe_source(run, checkpoint))
    return identity


def _comparable(key: str, value: Any, hashes: dict[str, Any]) -> Value:
    """Code is known by its contents, whatever its file's name and folder. 1.0 is the same as 1."""
    digests = []

    def plain(x: Any) -> Any:
        if isinstance(x, list):
            return list(map(plain, x))
        if isinstance(x, dict):
            return {str(name): plain(item) for name, item in x.items()}
        if isinstance(x, str) and (digest := hashes.get(x, hashes.get(without_folders(x)))):
            digests.append(str(digest))
            return (split_file_reference(x) or [x])[-1]
        return int(x) if isinstance(x, float) and x.is_integer() else x

    text = json.dumps(value if key == "preset" else plain(value), sort_keys=True)
    return Value(text, "".join(digests), describe(key, value))


def _with_defaults(stored: Settings) -> dict[str, Any]:
    """Return the dotted settings. A built-in one that is newer than the run has its default.

    The agent's config is built without the sections that name other code, so none of that is run.
    """
    own, defaults = dict(flatten(stored)), dict(flatten(vars(_DEFAULT_RUN)))
    theirs = [x.setting.removesuffix(".id") for x in named_code({"agent": stored["agent"]})]
    ours = {"agent": merge({k: x for k, x in own.items() if not is_under(k, theirs)}).get("agent")}
    if ours["agent"] and not named_code(ours):
        with contextlib.suppress(UsageError):
            config = agent_parts(ours["agent"])[1]
            defaults |= flatten({"agent": type(config)()})
            defaults |= flatten({"agent": config})
    return own | {key: value for key, value in defaults.items() if key not in own}
