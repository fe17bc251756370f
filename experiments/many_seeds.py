"""Time 8 seeds in one `vmap` against 8 separate runs, two at a time.

    python experiments/many_seeds.py

It writes experiments/results/many_seeds.json. Neither way has a compilation cache.
"""

import json
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import jaxrl_hier

SWEEP = {"preset": "hiro-point-maze", "video": False, "steps": 30_000, "seeds": 8, "workers": 2}


def measure(*, together: bool) -> int:
    with TemporaryDirectory() as out:
        began = time.monotonic()
        failures = jaxrl_hier.sweep(SWEEP | {"together": together}, out)
        assert not any(failures.values())
        return round(time.monotonic() - began)


if __name__ == "__main__":
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    seconds = {"together": measure(together=True), "separate": measure(together=False)}
    (Path(__file__).parent / "results/many_seeds.json").write_text(json.dumps(seconds) + "\n")
    print(seconds)
