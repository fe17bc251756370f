"""Time `--help`, and `train` up to its first row of metrics: the start-up of docs/results.md.

python experiments/startup.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "jaxrl_hier"]
REPEATS = 3


def help_seconds() -> float:
    began = time.monotonic()
    subprocess.check_output([*COMMAND, "--help"])
    return time.monotonic() - began


def first_row_seconds(preset: str) -> float:
    with tempfile.TemporaryDirectory() as run:
        began, metrics = time.monotonic(), Path(run, "metrics.jsonl")
        with subprocess.Popen([*COMMAND, "train", preset, "--out", run]) as process:
            while not (metrics.exists() and metrics.stat().st_size):
                if process.poll() is not None:
                    sys.exit("Training failed.")
                time.sleep(0.05)
            process.kill()
        return time.monotonic() - began


def main() -> None:
    seconds = {"--help": [help_seconds() for _ in range(REPEATS)]}
    for preset in ("td3", "hiro-point-maze"):
        seconds[f"train {preset}"] = [first_row_seconds(preset) for _ in range(REPEATS)]
    medians = json.dumps({name: round(statistics.median(x), 2) for name, x in seconds.items()})
    (Path(__file__).parent / "results/startup.json").write_text(medians + "\n")
    print(f"\n{medians}")


if __name__ == "__main__":
    main()
