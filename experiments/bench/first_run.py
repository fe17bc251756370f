"""Time the command of `make run`, here and in a checkout of another commit.

    git worktree add ../release 70b9005
    python experiments/bench/first_run.py ../release

The two take turns, with no compilation cache. It writes experiments/results/first_run.json.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[2]
SEEDS = (71, 72, 73)


def seconds(checkout: Path, seed: int) -> float:
    """`python -m` imports the package from the folder in which it starts."""
    command = [sys.executable, "-m", "jaxrl_hier", "train", "hiro-point-maze", f"--seed={seed}"]
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with TemporaryDirectory() as out:
        began = time.monotonic()
        subprocess.run([*command, f"--out={out}"], cwd=checkout, env=uncached, check=True)
        return round(time.monotonic() - began, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the other checkout")
    other = parser.parse_args().other
    if not (other / "jaxrl_hier").is_dir():
        parser.error(f"{other} has no folder jaxrl_hier.")
    result = {x: {"here": seconds(ROOT, x), "other": seconds(other, x)} for x in SEEDS}
    (ROOT / "experiments/results/first_run.json").write_text(json.dumps(result) + "\n")
    print(result)


if __name__ == "__main__":
    main()
