"""Time `--help`, and a short `train` with the compilation cache empty and full, for docs/speed.md.

python experiments/startup.py
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

COMMAND = [sys.executable, "-m", "jaxrl_hier"]
SHORT = ["--steps", "2000", "--log_every", "1000", "--video", "false"]
REPEATS = 3


def train_seconds(preset: str, cache: str) -> tuple[float, float]:
    """Return the times to the first row of metrics, and to the end."""
    with TemporaryDirectory() as run:
        began, metrics = time.monotonic(), Path(run, "metrics.jsonl")
        cached = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        with subprocess.Popen([*COMMAND, "train", preset, "--out", run, *SHORT], env=cached) as job:
            while job.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.05)
            first_row = time.monotonic() - began
        if job.returncode:
            sys.exit("Training failed.")
        return first_row, time.monotonic() - began


def measure() -> dict[str, float]:
    began = time.monotonic()
    subprocess.check_output([*COMMAND, "--help"])
    seconds = {"--help": time.monotonic() - began}
    for preset in ("td3", "hiro-point-maze"):
        with TemporaryDirectory() as cache:
            for state in ("empty", "full"):
                names = f"{preset}, {state}: first row", f"{preset}, {state}: end"
                seconds.update(zip(names, train_seconds(preset, cache), strict=True))
    return seconds


if __name__ == "__main__":
    runs = [measure() for _ in range(REPEATS)]
    medians = json.dumps({k: round(statistics.median(x[k] for x in runs), 1) for k in runs[0]})
    (Path(__file__).parent / "results/startup.json").write_text(medians + "\n")
    print(f"\n{medians}")
