"""Check jaxrl_hier on this machine's accelerator, and write one file. `make accelerator` runs this.

Each agent passes `check_agent` there, and trains briefly both there and on the CPU. Those run side
by side, as compiling takes most of their time. The benchmarks then take turns. The file is written
again after each result, and the exit status is 0 only if all were run and agree.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

HERE = Path(__file__).parent
MAZE = {"agent.warmup_steps": 1_000}
AGENTS = {
    "td3": (3_000, {}),
    "sac": (6_000, {"agent.warmup_steps": 500}),
    "uvf": (10_000, {}),
    "hiro": (10_000, MAZE),
    "hiro-plan": (3_000, {}),
    "hiro-explore": (10_000, MAZE | {"agent.practice_steps": 4_000}),
    "value-plan": (4_000, {"agent.warmup_steps": 500}),
    "planet": (2_000, {}),
    "ppo-recurrent": (40_000, {"agent.curiosity.bonus": "e3b", "agent.curiosity.weight": 0.1}),
    "cem-simulator": (1, {}),
}
"""Each preset has its steps and its settings."""
BENCHMARKS = {f"wide-{x}": ["wide", json.dumps({"preset": x})] for x in ("ppo", "sac")}
BENCHMARKS |= {x: [x] for x in ("product", "td3", "ppo", "cem", "pixels")}
REPEATABLE = "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"
AGENTS_SHARE = 0.6
"""The agents get this share of the time, and the benchmarks all that is left."""
SEED_GAPS, RELATIVE, ABSOLUTE = 3, 0.5, 0.05
"""A metric may differ from the CPU's by so many gaps between two seeds, plus these margins."""


def device(_: str) -> dict:
    import jax

    first = jax.devices()[0]
    return {"platform": first.platform, "kind": first.device_kind, "jax": jax.__version__}


def conformance(preset: str) -> dict:
    import jaxrl_hier

    jaxrl_hier.check_agent(preset, settings=AGENTS[preset][1])
    return {"conforms": True}


def training(preset: str, seed: int = 0) -> dict:
    import jaxrl_hier

    steps, settings = AGENTS[preset]
    with jaxrl_hier.Training(preset, steps=steps, seed=seed, settings=settings) as run:
        return run.advance()


def two_seeds(preset: str) -> dict:
    return {"same": training(preset), "other": training(preset, seed=1)}


def disagreements(own: dict, same: dict, other: dict) -> list[str]:
    """Name the metrics that are farther from the CPU's, on the `same` seed, than chance allows."""

    def agrees(name: str) -> bool:
        if name not in own or name not in same:
            return False
        gap = abs(other.get(name, same[name]) - same[name])
        return (
            abs(own[name] - same[name]) <= SEED_GAPS * gap + RELATIVE * abs(same[name]) + ABSOLUTE
        )

    return sorted(name for name in {*own, *same} - {"seconds"} if not agrees(name))


def last_answer(command: list, variables: dict[str, str], deadline: float, text: str = "") -> dict:
    """Return the last line of a process as JSON, or why there is none."""
    try:
        process = subprocess.run(
            [sys.executable, *command],
            input=text,
            capture_output=True,
            text=True,
            env=os.environ | variables,
            timeout=max(deadline - time.monotonic(), 0),
        )
    except subprocess.TimeoutExpired:
        return {"error": "It ran out of time. Raise --seconds."}
    if process.returncode:
        return {"error": process.stderr[-1000:]}
    return json.loads(process.stdout.splitlines()[-1])


def in_process(work: str, preset: str, variables: dict[str, str], deadline: float) -> dict:
    return last_answer([__file__, "--work", work, "--presets", preset], variables, deadline)


def check_agents(presets: list[str], deadline: float, at_once: int) -> Iterator[tuple[str, dict]]:
    """Yield each result by name as it arrives, and a comparison once both of its sides have."""
    shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    parts = {
        "conformance": shared | {"XLA_FLAGS": f"{os.getenv('XLA_FLAGS', '')} {REPEATABLE}"},
        "training": shared,
        "two_seeds": {"JAX_PLATFORMS": "cpu"},
    }
    sides: dict[str, dict] = {preset: {} for preset in presets}
    with ThreadPoolExecutor(at_once) as pool:
        jobs = {
            pool.submit(in_process, work, preset, variables, deadline): (preset, work)
            for preset in presets
            for work, variables in parts.items()
        }
        for job in as_completed(jobs):
            (preset, work), result = jobs[job], job.result()
            yield f"{preset}/{work}", result
            if work != "conformance" and "error" not in result:
                sides[preset] |= {"own": result} if work == "training" else result
                if len(sides[preset]) == 3:
                    names = disagreements(**sides[preset])
                    error = {"error": f"These differ from the CPU's: {', '.join(names)}."}
                    yield f"{preset}/comparison", error if names else {"agrees": True}


def all_results(options: argparse.Namespace) -> Iterator[tuple[str, dict]]:
    began = time.monotonic()
    deadline = began + options.seconds
    found = in_process("device", "td3", {}, deadline)
    if found.get("platform") == "cpu" and not options.cpu:
        sys.exit("JAX finds no accelerator. Install the extra cuda or tpu.")
    yield "device", found
    yield from check_agents(
        options.presets, began + AGENTS_SHARE * options.seconds, options.at_once
    )
    for name in options.benchmarks:
        yield name, last_answer([HERE / "bench/ours.py", *BENCHMARKS[name]], {}, deadline, "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator.json"))
    parser.add_argument("--presets", nargs="*", choices=AGENTS, default=[*AGENTS])
    parser.add_argument("--benchmarks", nargs="*", choices=BENCHMARKS, default=[*BENCHMARKS])
    parser.add_argument("--at-once", type=int, default=os.cpu_count(), help="a TPU needs 1")
    parser.add_argument("--seconds", type=float, default=540, help="for everything")
    parser.add_argument("--cpu", action="store_true", help="go on without an accelerator")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        print(json.dumps(globals()[options.work](*options.presets)))
        return

    results = {}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    for name, result in all_results(options):
        results[name] = result
        options.out.write_text(json.dumps(results, indent=1) + "\n")
        is_long = name.endswith(("/training", "/two_seeds")) and "error" not in result
        print(name, "ran" if is_long else json.dumps(result), flush=True)
    print(f"The results are in {options.out}.")
    sys.exit(any("error" in result for result in results.values()))


if __name__ == "__main__":
    main()
