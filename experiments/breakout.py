"""Run `ppo-curiosity-paper` on Breakout for 100,000 steps, with a stop and a resume on the way.

    python experiments/breakout.py

It writes experiments/results/breakout.json. This shows that the preset runs, and is no score.
"""

import argparse
import json
import resource
import subprocess
import sys
from pathlib import Path

STOP, STEPS = 45_000, 100_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where run folders go")
    run = parser.parse_args().runs / "breakout"
    train = [sys.executable, "-m", "jaxrl_hier", "train", "ppo-curiosity-paper", "--out", run]
    for steps in (STOP, STEPS):
        subprocess.run([*train, "--seed=21", f"--steps={steps}", "--eval.episodes=0"], check=True)

    rows = [*map(json.loads, (run / "metrics.jsonl").read_text().splitlines())]
    before, last = rows[-3], rows[-1]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    result = {
        "forward_loss": {row["step"]: round(row["curiosity/forward_loss"], 4) for row in rows[1:]},
        "steps_per_second": round(
            (last["step"] - before["step"]) / (last["seconds"] - before["seconds"])
        ),
        "peak_gb": round(peak * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
    }
    (Path(__file__).parent / "results/breakout.json").write_text(json.dumps(result) + "\n")
    print(result)


if __name__ == "__main__":
    main()
