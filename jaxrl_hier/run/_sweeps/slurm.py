"""Jobs on Slurm, through submitit."""

import getpass
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.untyped import untyped
from jaxrl_hier.run._job import Job
from jaxrl_hier.run._storage.files import read_json, replace, require_plain

_POLL_SECONDS = 10.0
_ARRAY_SIZE = 1_000
"""By default, Slurm refuses an array of more than 1,001 jobs."""
_DEFAULTS = {"job_name": "jaxrl-hier", "time": 240, "stderr_to_stdout": True}
_COMMANDS = ("setup", "teardown")
_UNQUOTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\\]")
"""A line break ends an #SBATCH line whatever its quotes, and a backslash can undo a quote."""


def slurm_parameters(given: dict[str, Any]) -> dict[str, Any]:
    """Return a sweep's `slurm` entry as submitit needs it, with the time in minutes."""
    parameters = _DEFAULTS | untyped("slurm", given)
    parameters["time"] = _minutes(parameters["time"])
    if isinstance(comment := parameters.get("comment"), str):
        parameters["comment"] = " ".join(comment.split())
    return {key: _checked(key, value) for key, value in parameters.items() if value is not None}


def _checked(key: str, value: Any) -> Any:
    """Return one parameter in a form that cannot leave its place in the batch script."""
    name = f"slurm.{key}"
    if key in _COMMANDS:
        commands = value if isinstance(value, list) else [value]
        require(all(isinstance(x, str) for x in commands), f"{name} takes a list of commands.")
        return commands
    if key == "srun_args":
        require(isinstance(value, list), f"{name} takes a list, such as [--cpu-bind, none].")
        return [str(_one_word(name, x)) for x in value]
    if key == "additional_parameters":
        require(isinstance(value, dict), f"{name} takes lines of `option: value`.")
        for option in value:
            require(
                re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", str(option)),
                f"{name} has {option!r}. Name one option of sbatch, such as mail-type.",
            )
        return {option: _one_word(f"{name}.{option}", x) for option, x in value.items()}
    value = _one_word(name, value)
    require(
        key != "array_parallelism" or (isinstance(value, int) and value > 0),
        f"{name} is {value!r}, but takes a whole number of 1 or more.",
    )
    return value


def _one_word(name: str, value: Any) -> str | float:
    """Return a value that submitit's quotes keep whole. A YAML block's last line break goes."""
    require(isinstance(value, str | int | float), f"{name} is {value!r}, but takes one value.")
    if not isinstance(value, str):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    require(
        not _UNQUOTABLE.search(text := value.strip()),
        f"{name} is {value!r}, but a batch script's option cannot hold a line break, a control "
        "character or a backslash. Write it as one plain line. Commands go in slurm.setup.",
    )
    return text


def _minutes(limit: Any) -> int:
    """Read a time limit in Slurm's formats, but for `4:00`, which to Slurm is four minutes."""
    text = str(limit).strip()
    if text.lower() in ("unlimited", "infinite"):
        return 0
    if re.fullmatch(r"\d{1,9}(\.\d*)?", text):
        return math.ceil(float(text))
    parts = re.fullmatch(r"(\d+)-(\d+)(?::(\d+)(?::(\d+))?)?", text)
    parts = parts or re.fullmatch(r"()(\d+):(\d+):(\d+)", text)
    if not parts:
        raise UsageError(
            f"slurm.time is {text}. Write minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS, "
            "such as 240, 4:00:00 or 2-00."
        )
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)


class Slurm:
    """Submits a sweep's jobs. Making it checks the parameters, and writes nothing."""

    def __init__(self, out: Path, given: dict[str, Any]) -> None:
        parameters = slurm_parameters(given)
        require(
            "%" not in str(out) and not _UNQUOTABLE.search(str(out)),
            f"Slurm cannot write its logs in {str(out)!r}. It reads a % as a pattern, and takes "
            "no backslash, line break or control character. Name a folder without them.",
        )
        try:
            import submitit
        except ImportError:
            raise UsageError("Slurm needs submitit: pip install 'jaxrl_hier[cluster]'") from None
        for command in ("sbatch", "srun", "squeue"):
            require(
                shutil.which(command),
                f"There is no {command} here. Drop `slurm` to run on this machine.",
            )
        self._folder, self._dependency = require_plain(out, ".slurm"), parameters.get("dependency")
        # A job unpickles whatever bears its id, so its folder must be one that nobody has filled.
        fresh = self._folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:12]}"
        python = shlex.join([sys.executable, "-P"])  # No file in the working folder is a library.
        self._executor = submitit.SlurmExecutor(fresh, max_num_timeout=1000, python=python)
        try:
            self._executor.update_parameters(**parameters)
        except (ValueError, TypeError) as error:
            reason = re.sub(r"\n  - (\w+) .*", r" \1", str(error))  # one line for all the names
            raise UsageError(f"Cannot submit to Slurm: {reason}") from None

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Path, bool]]:
        """Submit the jobs that are not in the queue already, and yield each as it leaves it.

        They outlive this process. Their own results say nothing after a requeue, so each is
        yielded as having ended well, and its folders must tell the rest.
        """
        record = self._folder / "jobs.json"
        ids = read_json(record, {}, "Delete it once none of the sweep's jobs is in the queue.")
        queued = _queue()
        require(queued is not None, "Slurm does not answer: squeue fails.")
        ids = {name: x for name, x in ids.items() if isinstance(x, str)}
        new = [job for job in jobs if ids.get(job.name) not in (queued or ())]
        for start in range(0, len(new), _ARRAY_SIZE):
            ids |= self._submit(new[start : start + _ARRAY_SIZE])
            replace(record, json.dumps(ids).encode())

        waiting = {job.name: job for job in jobs}
        while waiting:
            time.sleep(_POLL_SECONDS)
            if (queued := _queue()) is not None:
                for name in [name for name in waiting if ids[name] not in queued]:
                    yield waiting.pop(name), self._log(ids[name]), True

    def _log(self, job_id: str) -> Path:
        """Find a job's log, which an earlier command may have submitted."""
        name = f"{job_id}_0_log.out"
        return max(self._folder.glob(f"*/{name}"), default=self._folder / name)

    def _submit(self, jobs: Sequence[Job]) -> dict[str, str]:
        """Submit one array. The next waits for it, so `array_parallelism` holds for them all."""
        from submitit.core.utils import FailedJobError

        try:
            with self._executor.batch():
                handles = {job.name: self._executor.submit(job) for job in jobs}
        except FailedJobError as error:
            raise UsageError(f"Cannot submit to Slurm: {error}") from None
        array = handles[jobs[0].name].job_id.partition("_")[0]
        conditions = filter(None, (self._dependency, f"afterany:{array}"))
        self._executor.update_parameters(dependency=",".join(map(str, conditions)))
        return {name: handle.job_id for name, handle in handles.items()}


def _queue() -> set[str] | None:
    """Return the ids of the user's jobs, or None if Slurm is busy. This needs no accounting."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    result = subprocess.run(command, capture_output=True, text=True)
    return None if result.returncode else set(result.stdout.split())
