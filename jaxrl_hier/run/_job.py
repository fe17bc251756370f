"""What one worker of a sweep does. As a program, it reads its job from the standard input.

Jobs that wait in a Slurm queue name this module, so it must not move.
"""

import dataclasses
import json
import os
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

import jaxrl_hier
from jaxrl_hier._errors import NonFiniteError, UsageError, WorkerError
from jaxrl_hier.run._process import import_for_good

_LONGEST_NAME = 240


@dataclasses.dataclass(frozen=True)
class Job:
    """Some seeds of one arm."""

    folder: str
    seeds: list[int]
    preset: str
    settings: dict[str, Any]
    callback: str | None
    trust: bool = False

    @property
    def name(self) -> str:
        seeds = "-".join(map(str, self.seeds))
        if len(seeds) > _LONGEST_NAME:  # it names the log file
            seeds = f"{self.seeds[0]}-and-{len(self.seeds) - 1}-more"
        return f"{Path(self.folder).name}/seed-{seeds}"

    def __call__(self) -> bool:
        """Train, and tell whether all went well. If a group fails, its seeds go on one by one."""
        if self._trained(self.seeds):
            return True
        return len(self.seeds) > 1 and sum(not self._trained([seed]) for seed in self.seeds) == 0

    def checkpoint(self) -> Any:
        """Have submitit queue this again when Slurm takes the node away."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _trained(self, seeds: list[int]) -> bool:
        from jaxrl_hier.run._storage.folder import RunFolder, seed_folder

        try:
            for seed in seeds:  # the workers of a sweep that was killed may still be saving
                with RunFolder(seed_folder(Path(self.folder), seed)).locked(wait=True):
                    pass
            jaxrl_hier.train(
                self.preset,
                self.folder,
                seeds=seeds,
                settings=self.settings,
                callback=self.callback,
                trust=self.trust,
            )
        except (UsageError, NonFiniteError, WorkerError) as error:
            print(f"\nerror: {error}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
        else:
            return True
        return False


def _stop_with_the_sweep() -> None:
    """The input closes when the sweep ends, however it ends. The run then saves and stops."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    order = json.loads(sys.stdin.readline())
    if order["cores"]:
        os.sched_setaffinity(0, order["cores"])
    threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
    import_for_good()
    sys.exit(not Job(**order["job"])())
