"""The devices and hosts that a run uses, and whether it fits in their memory.

In data-parallel training every device holds the whole state, and every host runs the same loop.
"""

import contextlib
import math
import os
from pathlib import Path

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.core._axes import DATA_AXIS

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def bytes_of(shapes: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def require_fits(shapes: PyTree, seeds: int = 1) -> None:
    """Refuse a state that cannot fit in memory, before anything is allocated."""
    need, have = seeds * bytes_of(shapes), _memory_limit()
    remedy = "Lower the buffer's capacity or the networks' sizes" + (
        ", or train fewer seeds" if seeds > 1 else ""
    )
    require(
        2 * need < have,
        f"The agent and its replay buffer need {need / 1e9:,.1f} GB of memory, and twice that to "
        f"resume, but there are {have / 1e9:,.1f} GB. {remedy}.",
    )


def _memory_limit() -> int:
    """Return the least of the machine's, the container's and the device's memory, in bytes."""
    texts = [Path(file).read_text().strip() for file in _CONTAINER_LIMITS if Path(file).exists()]
    device = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    return min(psutil.virtual_memory().total, device, *(int(t) for t in texts if t.isdecimal()))


def on_all_devices() -> contextlib.AbstractContextManager:
    """Within this, arrays are replicated, except for the batches that an agent shards."""
    return jax.set_mesh(Mesh(np.array(jax.devices()), DATA_AXIS))


def join_hosts(coordinator: str, count: int | None, index: int | None) -> None:
    """Connect to the other hosts. The coordinator "auto" lets JAX ask Slurm, MPI or the TPU."""
    if coordinator == "auto":
        return jax.distributed.initialize(local_device_ids=_cards_of_lone_task())
    require(
        count and index is not None and 0 <= index < count and ":" in coordinator,
        "Give --coordinator HOST:PORT with --hosts N and a --host-index from 0 to N - 1.",
    )
    jax.distributed.initialize(
        coordinator,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )


def _cards_of_lone_task() -> list[int] | None:
    """Return all of a host's GPUs if Slurm runs one task on each. JAX would take only the first."""
    tasks, hosts = (os.environ.get(f"SLURM_STEP_NUM_{x}") for x in ("TASKS", "NODES"))
    if not tasks or tasks != hosts or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    return [*range(int(os.environ.get("SLURM_GPUS_ON_NODE", 0)))] or None


def is_first_host() -> bool:
    return jax.process_index() == 0


def largest_of_all_hosts(*values: int) -> list[int]:
    """Return each value's maximum over the hosts, so that all of them make the same decision."""
    if jax.process_count() == 1:
        return list(values)
    with jax.set_mesh(None):
        return multihost_utils.process_allgather(np.array(values, np.int32)).max(0).tolist()
