"""Jobs on this machine: each is a process, with a device and cores of its own."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from jaxrl_hier.run._job import Job
from jaxrl_hier.run._signals import deferred_signals
from jaxrl_hier.run._storage.files import open_to_append, require_plain


def run_locally(jobs: Sequence[Job], out: Path, workers: int) -> Iterator[tuple[Job, Path, bool]]:
    """Yield each job as it ends, with its log and whether it ended well."""
    waiting, workers = list(jobs), min(workers, len(jobs))
    running: dict[int, tuple[Job, Path, subprocess.Popen]] = {}
    gpus = visible_gpus()
    for job in jobs:
        require_plain(out, f"{job.name}.log")
    with deferred_signals() as signals:
        try:
            while (waiting or running) and not signals:
                for slot in sorted(set(range(workers)) - set(running))[: len(waiting)]:
                    job = waiting.pop(0)
                    log = out / f"{job.name}.log"
                    share = gpu_share(gpus, slot, workers), _cores(slot, workers)
                    running[slot] = job, log, _start(job, log, *share)
                time.sleep(0.1)
                for slot, (job, log, process) in list(running.items()):
                    if process.poll() is not None and not signals:
                        del running[slot]
                        process.communicate()
                        yield job, log, process.returncode == 0
        finally:
            for *_, process in running.values():
                process.terminate()
            for *_, process in running.values():
                process.communicate()


def visible_gpus() -> list[str]:
    """Return the GPUs' ids without starting JAX, which would take their memory."""
    if (chosen := os.getenv("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in chosen.split(",") if name]
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return [str(i) for i in range(sum(line.startswith("GPU ") for line in listed.splitlines()))]


def gpu_share(gpus: Sequence[str], slot: int, workers: int) -> dict[str, str]:
    """Return the variables that give a worker its own GPUs, or a fraction of one's memory.

    A fraction that the user has set, under either of its names, holds for each worker.
    """
    if not gpus:
        return {}
    if workers <= len(gpus):
        return {"CUDA_VISIBLE_DEVICES": ",".join(gpus[slot::workers])}
    sharing = len(range(slot % len(gpus), workers, len(gpus)))
    variables = {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]}
    if not (os.getenv("XLA_CLIENT_MEM_FRACTION") or os.getenv("XLA_PYTHON_CLIENT_MEM_FRACTION")):
        variables["XLA_CLIENT_MEM_FRACTION"] = f"{0.75 / sharing:.3f}"
    return variables


def rendering_card(share: dict[str, str]) -> dict[str, str]:
    """Return the variable that has EGL draw on a worker's first GPU, if a number names that."""
    card = share.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0]
    is_free = card.isdecimal() and "MUJOCO_EGL_DEVICE_ID" not in os.environ
    return {"MUJOCO_EGL_DEVICE_ID": card} if is_free else {}


def _cores(slot: int, workers: int) -> list[int]:
    """Return a worker's cores, as XLA starts a thread on each that it may use. None leaves all."""
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    return np.array_split(cores, workers)[slot].tolist() if workers <= len(cores) else []


def _start(job: Job, log: Path, variables: dict[str, str], cores: list[int]) -> subprocess.Popen:
    with open_to_append(log) as stream:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "jaxrl_hier.run._job"],
            stdin=subprocess.PIPE,
            stdout=stream,
            stderr=stream,
            env=os.environ | variables | rendering_card(variables),
        )
    assert process.stdin is not None
    process.stdin.write(
        json.dumps({"job": dataclasses.asdict(job), "cores": cores}).encode() + b"\n"
    )
    process.stdin.flush()
    return process
