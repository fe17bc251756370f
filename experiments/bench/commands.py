"""Time each command and its Python function, in a new process, beside a peer or a plain script.

    python experiments/bench/commands.py .venv/peers/bin/python

Each has a small and a large input, and the contenders take turns. The medians go to
experiments/results/commands.json. The compilation cache is full, unless a row says otherwise.
"""

import argparse
import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import jaxrl_hier

HERE = Path(__file__).parent.resolve()
FILE, ENV = HERE.parent / "results/commands.json", "Pendulum-v1"
OBSERVATIONS, ACTIONS = [f"x{i}" for i in range(17)], [f"u{i}" for i in range(6)]
TABLE = {"table.observation": OBSERVATIONS, "table.action": ACTIONS}


class Work(NamedTuple):
    """In a command or a call, `{n}` is the size, and `{out}` a new folder."""

    unit: str
    sizes: tuple[int, ...]
    command: str | None
    call: str
    baseline: str | None
    """This function of command_peers.py does the same."""
    peer: str = ""
    is_cached: bool = True


TRAIN = Work(
    "steps",
    (2_048, 102_400),
    f"train ppo --env {ENV} --steps {{n}} --out {{out}} --eval.every 0 --eval.episodes 0",
    f"train('ppo', '{{out}}', env='{ENV}', steps={{n}}, settings=UNSCORED)",
    "train",
    "SB3",
)
WORK = {
    "`train ppo`, with an empty cache": TRAIN._replace(is_cached=False),
    "`train ppo`": TRAIN,
    "`train ppo` on gymnax, 1M steps, with an empty cache": Work(
        "seeds", (1, 16), None, "on_gymnax('{out}', {n})", "rejax", "rejax", is_cached=False
    ),
    "`fit td3`, 1,000 updates": Work(
        "rows of CSV",
        (10_000, 1_000_000),
        "fit td3 --data {n}.csv --updates 1000 --out {out} --config table.yaml",
        "fit('td3', '{out}', data='{n}.csv', updates=1000, config='table.yaml')",
        "fit",
        "d3rlpy",
    ),
    "`eval`": Work(
        "episodes",
        (10, 1_000),
        "eval ppo --episodes {n}",
        "evaluate('ppo', episodes={n})",
        "evaluate",
        "SB3",
    ),
    "`check`": Work(
        "episodes",
        (10, 1_000),
        f"check --env {ENV} --episodes {{n}}",
        f"check_env('{ENV}', episodes={{n}})",
        "check",
        "SB3's checker and a loop",
    ),
    "`export`": Work(
        "episodes",
        (10, 500),
        "export ppo --dataset {out}/data-v0 --episodes {n}",
        "export('ppo', '{out}/data-v0', episodes={n})",
        "export",
        "SB3 and Minari",
    ),
    "`sweep`": Work(
        "short runs",
        (2, 8),
        "sweep {n}.yaml --out {out}",
        "sweep('{n}.yaml', '{out}')",
        "sweep",
        "SB3, two at a time",
    ),
    "`report`": Work(
        "runs",
        (2, 32),
        "report seeds-{n} --out {out}",
        "report('seeds-{n}', '{out}')",
        "report",
        "pandas and one plot",
    ),
    "`audit`": Work(
        "decisions",
        (2, 40),
        "audit planner --decisions {n} --out {out}",
        "audit('planner', decisions={n}, out='{out}')",
        None,
    ),
    "`load_policy` and one call": Work(
        "observations", (1,), None, "load_policy('ppo')(np.zeros(3))", "load", "SB3"
    ),
    "`policy(obs)`, 1,000 calls": Work(
        "observations", (1, 4_096), None, "time_policy({n})", "predict", "SB3"
    ),
}
PREAMBLE = """
import timeit, numpy as np, jaxrl_hier
UNSCORED = {'eval.every': 0, 'eval.episodes': 0}
def time_policy(n):
    policy, obs = jaxrl_hier.load_policy('ppo'), np.zeros((n, 3) if n > 1 else 3, 'f')
    print('seconds', min(timeit.repeat(lambda: policy(obs), number=1000, repeat=3)))
def on_gymnax(out, n):
    seeds = {'seeds': range(n)} if n > 1 else {}
    plain = UNSCORED | {'agent.epochs': 4, 'agent.kl_weight': 0}
    jaxrl_hier.train('ppo', out, env='gymnax:CartPole-v1', steps=10**6, settings=plain, **seeds)
jaxrl_hier.time_policy, jaxrl_hier.on_gymnax = time_policy, on_gymnax
"""


def prepare(peers: str) -> None:
    """Write the runs and the files that the commands read, in the working folder."""
    brief = {"steps": 20_000, "progress": False}
    jaxrl_hier.train("ppo", "ppo", env=ENV, **brief)
    settings = {"env.simulator": True, "eval.episodes": 1}
    jaxrl_hier.train("planet-search", "planner", steps=1_200, settings=settings, progress=False)
    settings = {"log_every": 2_000, "eval": {"every": 4_000, "episodes": 2}}
    for n in WORK["`report`"].sizes:
        env = "jaxrl_hier/PointMaze-v0"
        jaxrl_hier.train("ppo", f"seeds-{n}", env=env, seeds=range(n), settings=settings, **brief)
    for n in WORK["`sweep`"].sizes:
        sweep = {"preset": "ppo", "env": ENV, "steps": 20_480, "seeds": n, "workers": 2}
        Path(f"{n}.yaml").write_text(json.dumps(sweep | {"eval": {"every": 0, "episodes": 0}}))
    Path("table.yaml").write_text(json.dumps(TABLE))
    header = ",".join(["episode", *OBSERVATIONS, *ACTIONS, "reward"])
    for n in WORK["`fit td3`, 1,000 updates"].sizes:
        rows = np.c_[np.arange(n) // 200, np.random.default_rng(0).uniform(-1, 1, (n, 24))]
        np.savetxt(f"{n}.csv", rows, "%.6g", ",", header=header, comments="")
    subprocess.run([peers, HERE / "command_peers.py", "prepare", "0"], check=True)


def timed(command: list, *, is_cached: bool) -> tuple[float, float]:
    """Return the wall and CPU seconds of a process, or those that it reports."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with TemporaryDirectory() as empty:
        variables = {"MINARI_DATASETS_PATH": os.path.abspath("datasets"), "MUJOCO_GL": "disable"}
        variables |= {} if is_cached else {"XDG_CACHE_HOME": empty}
        began, used = time.monotonic(), cpu()
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        seconds = time.monotonic() - began, cpu() - used
    if done.returncode:
        sys.exit(f"This failed: {command}\n{done.stderr[-2_000:]}")
    return (float(done.stdout.split()[1]),) * 2 if done.stdout.startswith("seconds") else seconds


def measure(work: Work, n: int, peers: str, rounds: int) -> dict[str, float]:
    def commands() -> dict[str, list]:
        def filled(text: str) -> str:
            return text.format(n=n, out=f"out{time.monotonic_ns()}")

        found = {"python": [sys.executable, "-c", f"{PREAMBLE}jaxrl_hier.{filled(work.call)}"]}
        if work.command:
            arguments = shlex.split(filled(work.command))
            found["command"] = [sys.executable, "-m", "jaxrl_hier", *arguments]
        if work.baseline:
            found["peer"] = [peers, HERE / "command_peers.py", work.baseline, str(n)]
        return found

    if work.is_cached:
        timed(commands()["python"], is_cached=True)
    laps = [
        {name: timed(command, is_cached=work.is_cached) for name, command in commands().items()}
        for _ in range(rounds)
    ]
    return {
        name + suffix: round(statistics.median(lap[name][i] for lap in laps), 3)
        for name in laps[0]
        for i, suffix in enumerate(("", "_cpu"))
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("peers", help="the Python of the peers' environment")
    parser.add_argument("--only", default="", help="time only the rows whose names hold this")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("runs/commands"), help="for the inputs")
    options = parser.parse_args()
    peers = os.path.abspath(options.peers)
    options.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(options.folder)
    if not Path("peer.zip").exists():
        prepare(peers)
    results = json.loads(FILE.read_text()) if FILE.exists() else {}
    for name, work in WORK.items():
        for n in work.sizes if options.only in name else ():
            row = {"work": name, "size": f"{n:,} {work.unit}", "peer_name": work.peer}
            results[f"{name} {n}"] = row | measure(work, n, peers, options.rounds)
            print(results[f"{name} {n}"], flush=True)
            FILE.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
