"""Time jaxrl_hier beside its peers. `make bench` installs them and runs this.

Each contender is a process with no compilation cache. They take turns, and a figure is the median
over the rounds. The results go to experiments/results/bench.json.
"""

import argparse
import contextlib
import itertools
import json
import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
BFLOAT16, SB3 = {"model.compute": "bfloat16"}, {"library": "stable_baselines3"}

# work: {contender: (script, workload, options)}. Each ratio is against the work's first contender.
WORK = {
    "product": {"ours": ("ours", "product", {}), "PyTorch": ("torch_planet", "product", {})},
    "td3": {
        "ours": ("ours", "td3", {}),
        "ours, overlap": ("ours", "td3", {"overlap": True}),
        "Stable-Baselines3": ("baselines", "td3", SB3),
        "Stable-Baselines3, one thread": ("baselines", "td3", SB3 | {"threads": 1}),
        "SBX": ("baselines", "td3", {"library": "sbx"}),
    },
    "ppo": {
        "ours": ("ours", "ppo", {}),
        "Stable-Baselines3": ("baselines", "ppo", SB3 | {"threads": 1}),
        "SBX": ("baselines", "ppo", {"library": "sbx", "threads": 1}),
    },
    "gymnax": {
        "ours": ("ours", "gymnax_ppo", {"seeds": 1}),
        "rejax": ("rejax_ppo", "gymnax_ppo", {"seeds": 1}),
    },
    "gymnax-16": {
        "ours": ("ours", "gymnax_ppo", {"seeds": 16}),
        "rejax": ("rejax_ppo", "gymnax_ppo", {"seeds": 16}),
    },
    "cem": {
        "ours": ("ours", "cem", {}),
        "ours, bfloat16": ("ours", "cem", BFLOAT16),
        "PyTorch": ("torch_planet", "cem", {}),
    },
    "pixels": {
        "ours": ("ours", "pixels", {}),
        "PyTorch": ("torch_planet", "pixels", {}),
        "PyTorch, chunks of 250": ("torch_planet", "pixels", {"chunk": 250}),
    },
    "updates": {
        "TD3": ("ours", "td3", {"updates_only": True}),
        "HIRO": ("ours", "hiro_updates", {}),
    },
}


def multiply_adds(*widths: int) -> int:
    return sum(a * b for a, b in itertools.pairwise(widths))


_ACTOR, _CRITIC = multiply_adds(27, 300, 300, 8), multiply_adds(35, 300, 300, 1) + 8 * 300
_STEP = multiply_adds(36, 200, 600) + 200 * 600 + multiply_adds(200, 200, 60)
_REWARD = multiply_adds(230, 300, 300, 300, 1)
_ENCODER = 16 * (31**2 * 3 * 32 + 14**2 * 32 * 64 + 6**2 * 64 * 128 + 2**2 * 128 * 256)
_DECODER = 230 * 1024 + 25 * 128 * (1024 + 25 * 64) + 36 * 32 * (13**2 * 64 + 30**2 * 3)
# The products that a unit of work needs. A gradient costs three passes, and dQ/da two.
MULTIPLY_ADDS = {
    "product": 2000**3,
    "td3": 100 * (_ACTOR + 2 * _CRITIC + 6 * _CRITIC + (3 * _ACTOR + 2 * _CRITIC) / 2),
    "cem": 1000 * 12 * 10 * (_STEP + _REWARD),
    "pixels": 3 * 2500 * (_ENCODER + _DECODER + _STEP + _REWARD + multiply_adds(1224, 200, 60)),
}


def commands(work: str, peers: str, other: str | None) -> dict[str, list]:
    """Return each contender's command. Ours also run under the `other` Python."""
    own, others = {}, {}
    for name, (script, workload, options) in WORK[work].items():
        arguments = [HERE / f"{script}.py", workload, json.dumps(options)]
        own[name] = [sys.executable if script == "ours" else peers, *arguments]
        if other and script == "ours":
            others[f"{name} (other Python)"] = [other, *arguments]
    return own | others


def race(contenders: dict[str, list], rounds: int) -> dict[str, dict]:
    """Start the contenders one by one, and then let them take turns."""
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def answer(name: str) -> dict[str, float]:
        return json.loads(started[name].stdout.readline() or sys.exit(f"{name} failed."))

    def turn(name: str) -> dict[str, float]:
        print(file=started[name].stdin, flush=True)
        return answer(name)

    with contextlib.ExitStack() as stack:
        started = {}
        for name, command in contenders.items():
            started[name] = stack.enter_context(subprocess.Popen(command, env=uncached, **pipes))
            answer(name)
        turns = [{name: turn(name) for name in started} for _ in range(rounds)]
    return {name: summary([x[name] for x in turns]) for name in contenders}


def summary(trials: list[dict[str, float]]) -> dict[str, float]:
    medians = {name: statistics.median(x[name] for x in trials) for name in trials[0]}
    times = [x["ms"] for x in trials]
    figures = medians | {"fastest": min(times), "slowest": max(times)}
    return {name: float(f"{x:.3g}") for name, x in figures.items()}


def show(results: dict[str, dict]) -> None:
    best = min(x["ms"] for x in results["product"].values()) / MULTIPLY_ADDS["product"]
    print(f"\nThe best matrix product runs at {2e-6 / best:.0f} GFLOP/s.\n")
    print("| Work | Contender | ms | Range | Ratio | Share of that rate | Compiling, s | Peak GB |")
    print("|---" * 8 + "|")
    for work in filter(results.__contains__, WORK):
        first = next(iter(results[work].values()))["ms"]
        for name, x in results[work].items():
            share = f"{best * MULTIPLY_ADDS[work] / x['ms']:.0%}" if work in MULTIPLY_ADDS else ""
            cells = [work, name, f"{x['ms']:g}", f"{x['fastest']:g} to {x['slowest']:g}"]
            cells += [f"{x['ms'] / first:.2f}", share, f"{x['compile_seconds']:.0f}"]
            print("|", " | ".join([*cells, f"{x['peak_gb']:.1f}"]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("peers", help="the Python of the peers' environment")
    parser.add_argument("--other", help="another Python that has jaxrl_hier, to time it there too")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", nargs="+", choices=WORK, default=WORK, help="redo only these")
    options = parser.parse_args()

    file = HERE.parent / "results/bench.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    for work in options.work if "product" in results else dict.fromkeys(["product", *options.work]):
        results[work] = race(commands(work, options.peers, options.other), options.rounds)
        results["machine"] = {"type": platform.machine(), "cores": os.cpu_count()}
        file.write_text(json.dumps(results, indent=1) + "\n")
        print(work, "is done", flush=True)
    show(results)


if __name__ == "__main__":
    main()
