"""Carrying the user's trust to a cluster's node, which may not see the record in their home.

Jobs that wait in a Slurm queue name this module, so it must not move.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from jaxrl_hier._settings.nested import Settings
from jaxrl_hier._settings.references import locate
from jaxrl_hier.run._config.schema import RunConfig
from jaxrl_hier.run._job import Job
from jaxrl_hier.run._storage.record.user_code import file_digest
from jaxrl_hier.run._storage.trust.facts import remember
from jaxrl_hier.run._storage.trust.named_code import named_code
from jaxrl_hier.run._storage.trust.neighbours import importable_files


@dataclasses.dataclass(frozen=True)
class VouchedJob(Job):
    """A job that trusts what its user trusted on submitting it, if the files are still the same."""

    vouched: tuple[tuple[Settings, str], ...] = ()
    """Each pair holds a run's settings, and the digest of the files that they could run."""

    def __call__(self) -> bool:
        for settings, digest in self.vouched:
            if _files_digest(_sources(settings)) == digest:
                remember(settings)
        return super().__call__()


class Voucher:
    """Adds to jobs the settings of runs that the user trusts. It hashes the same files once."""

    def __init__(self) -> None:
        self._digest = functools.cache(_files_digest)

    def __call__(self, job: Job, trusted: Iterable[RunConfig]) -> VouchedJob:
        kinds = {repr(named_code(x)): x for x in map(dataclasses.asdict, trusted)}
        pairs = tuple((x, self._digest(_sources(x))) for x in kinds.values())
        return VouchedJob(**vars(job), vouched=pairs)


def _sources(settings: Settings) -> frozenset[Path]:
    return frozenset(source for code in named_code(settings) if (source := locate(code.where)))


def _files_digest(sources: frozenset[Path]) -> str:
    files = sources.union(*(importable_files(x.parent) or () for x in sources))
    return hashlib.sha256(ascii([(x, file_digest(x)) for x in sorted(files)]).encode()).hexdigest()
