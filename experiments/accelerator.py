"""Check jaxrl_hier on this machine's accelerator, and write one file. `make accelerator` runs this.

Each agent passes `check_agent` there, and trains briefly both there and on the CPU. Those run side
by side, as compiling takes most of their time. The benchmarks then take turns.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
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
BENCHMARKS = ("product", "td3", "ppo", "cem", "pixels")
REPEATABLE = "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"
SECONDS_TO_CHECK, SECONDS_A_BENCHMARK = 270, 40


def conformance(preset: str) -> dict:
    import jaxrl_hier

    jaxrl_hier.check_agent(preset, settings=AGENTS[preset][1])
    return {"conforms": True}


def training(preset: str) -> dict:
    import jax

    import jaxrl_hier

    steps, settings = AGENTS[preset]
    with jaxrl_hier.Training(preset, steps=steps, settings=settings) as run:
        row = run.advance()
        return {
            "device": jax.devices()[0].device_kind,
            "jax": jax.__version__,
            "return_mean": run.evaluate(episodes=2)["return_mean"],
            "metrics": row,
        }


def last_answer(command: list, variables: dict[str, str], seconds: float, text: str = "") -> dict:
    """Return the last line of a process as JSON, or why there is none."""
    try:
        process = subprocess.run(
            [sys.executable, *command],
            input=text,
            capture_output=True,
            text=True,
            env=os.environ | variables,
            timeout=max(seconds, 0),
        )
    except subprocess.TimeoutExpired:
        return {"error": "It ran out of time."}
    if process.returncode:
        return {"error": process.stderr[-1000:]}
    return json.loads(process.stdout.splitlines()[-1])


def check_agents(presets: list[str], seconds: float, at_once: int) -> dict:
    shared = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    exact = shared | {"XLA_FLAGS": f"{os.getenv('XLA_FLAGS', '')} {REPEATABLE}"}
    parts = {
        "conformance": ("conformance", exact),
        "accelerator": ("training", shared),
        "cpu": ("training", {"JAX_PLATFORMS": "cpu"}),
    }
    deadline = time.monotonic() + seconds

    def run(preset: str, work: str, variables: dict[str, str]) -> dict:
        command = [__file__, "--work", work, "--presets", preset]
        return last_answer(command, variables, deadline - time.monotonic())

    with ThreadPoolExecutor(at_once) as pool:
        jobs = {
            x: {name: pool.submit(run, x, *part) for name, part in parts.items()} for x in presets
        }
    return {x: {name: job.result() for name, job in own.items()} for x, own in jobs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator.json"))
    parser.add_argument("--presets", nargs="*", choices=AGENTS, default=[*AGENTS])
    parser.add_argument("--benchmarks", nargs="*", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument("--at-once", type=int, default=os.cpu_count(), help="a TPU needs 1")
    parser.add_argument("--seconds", type=float, default=SECONDS_TO_CHECK, help="for the agents")
    parser.add_argument("--work", choices=["conformance", "training"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        print(json.dumps(globals()[options.work](*options.presets)))
        return

    agents = check_agents(options.presets, options.seconds, options.at_once)
    benchmarks = {
        name: last_answer([HERE / "bench/ours.py", name, "{}"], {}, SECONDS_A_BENCHMARK, "\n")
        for name in options.benchmarks
    }
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(
        json.dumps({"agents": agents, "benchmarks": benchmarks}, indent=1) + "\n"
    )

    results = {
        f"{x}, {name}": y for x, own in agents.items() for name, y in own.items()
    } | benchmarks
    for name, result in results.items():
        shown = {key: x for key, x in result.items() if key != "metrics"}
        print(name, json.dumps(shown))
    if any(own["accelerator"].get("device") == "cpu" for own in agents.values()):
        print("JAX found no accelerator, so these are all a CPU's. Install the extra cuda or tpu.")
    print(f"The results are in {options.out}.")
    sys.exit(any("error" in result for result in results.values()))


if __name__ == "__main__":
    main()
