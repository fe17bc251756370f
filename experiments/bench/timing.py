"""How every contender is timed. Each script here runs one workload, and prints JSON lines."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable

ANT = {"include_cfrc_ext_in_observation": False}
GYMNAX_ROLLOUTS = 25
SECONDS = 2


def report(work: Callable[[], object], units: int = 1) -> None:
    """Call `work` once, and then time a round of calls for each line of standard input.

    It does `units` of something, and waits for them.
    """

    def timed() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    first = timed()
    print("{}", flush=True)
    for _ in sys.stdin:
        laps = [timed()]
        while sum(laps) < SECONDS:
            laps.append(timed())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        result = {
            "ms": 1e3 * statistics.median(laps) / units,
            "compile_seconds": max(first - statistics.median(laps), 0),
            "peak_gb": peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
        }
        print(json.dumps(result), flush=True)


def main(workloads: dict[str, Callable[..., None]]) -> None:
    """Run `SCRIPT WORKLOAD [OPTIONS AS JSON]`."""
    workloads[sys.argv[1]](**json.loads(sys.argv[2] if sys.argv[2:] else "{}"))
