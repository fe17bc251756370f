"""Compare the bonuses on a grid whose layout changes, without and with a frame of noise.

    python experiments/bonuses.py [--arms NAME...] [--seeds SEED...]

Run it from the project's root. Each run gives a line of experiments/results/bonuses.jsonl, and is
not run again. Then docs/bonuses.png is drawn from all the lines.
"""

import argparse
import itertools
import json
import time
from pathlib import Path

import jax
import numpy as np
from learning import read_lines
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from noisy_grid import SWITCH, noisy_grid

import jaxrl_hier

HERE = Path(__file__).parent
RESULTS = HERE / "results/bonuses.jsonl"
TASK, STEPS, EPISODES, SEEDS = "MiniGrid-MultiRoom-N4-S5-v1", 500_000, 100, [61, 62, 63]
TWO_STREAMS = {"agent.mix_rewards": False, "agent.normalize_rewards": True}

# arm: (title, settings beside those of ppo-explore). The bonuses differ in size, so each has the
# best of three or four weightings, tried with seed 1 and no noise. NovelD has the preset's.
ARMS = {
    "none": ("No bonus", {"agent.curiosity": None}),
    "error": (
        "Forward dynamics",
        {"agent.curiosity.bonus": "error", "agent.curiosity.weight": 0.5} | TWO_STREAMS,
    ),
    "rnd": ("RND", {"agent.curiosity.bonus": "rnd", "agent.curiosity.weight": 0.01}),
    "noveld": ("NovelD", {}),
    "e3b": ("E3B", {"agent.curiosity.bonus": "e3b", "agent.curiosity.weight": 0.003}),
}


def measure(settings: dict, run: Path, *, noise: bool, seed: int) -> dict:
    env = {"id": f"{HERE}/noisy_grid.py:noisy_grid", "kwargs": {"task": TASK, "noise": noise}}
    common = {"env": env, "steps": STEPS, "log_every": 25_000, "eval.every": 0, "eval.episodes": 0}
    jax.clear_caches()  # each run's time includes its compiling
    began = time.process_time()
    jaxrl_hier.train("ppo-explore", run, seed=seed, settings=common | settings, progress=False)
    cpu_seconds = round(time.process_time() - began)
    rows = [row for row in read_lines(run / "metrics.jsonl") if "train/success" in row]
    return {
        "step": rows[-1]["step"],
        **score(run, noise=noise),
        "cpu_seconds": cpu_seconds,
        "training_curve": {row["step"]: round(row["train/success"], 2) for row in rows},
    }


def score(run: Path, *, noise: bool) -> dict[str, float]:
    """Return the last policy's success on fresh episodes, and its share of steps at the switch."""
    env, policy = noisy_grid(TASK, noise=noise), jaxrl_hier.load_policy(run)
    successes, presses = [], []
    for episode in range(EPISODES):
        obs, _ = env.reset(seed=1_000_000 + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            action = policy(obs)
            obs, _, terminated, truncated, info = env.step(action)
            presses.append(action == SWITCH)
        successes.append(info["success"])
    return {"success": float(np.mean(successes)), "presses": round(float(np.mean(presses)), 3)}


def draw_curves(axes: Axes, runs: list[dict], *, style: dict) -> None:
    """Draw the mean success in training, and its range over the seeds."""
    steps = [int(step) / 1000 for step in runs[0]["training_curve"]]
    curves = np.array([[*run["training_curve"].values()] for run in runs])
    axes.plot(steps, curves.mean(0), markersize=4, markevery=2, **style)
    axes.fill_between(steps, curves.min(0), curves.max(0), color=style["color"], alpha=0.2, lw=0)


def draw(rows: list[dict]) -> None:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    quiet, noisy, switch = figure.subplots(1, 3)
    for i, (arm, (title, _)) in enumerate(ARMS.items()):
        style = {"color": f"C{i}", "marker": "os^Dv"[i], "label": title}
        for axes, noise in (quiet, False), (noisy, True):
            if runs := [row for row in rows if (row["arm"], row["noise"]) == (arm, noise)]:
                draw_curves(axes, runs, style=style)
        switch.plot([run["presses"] for run in runs], [title] * len(runs), linestyle="", **style)
    for axes, title in (quiet, "Without noise"), (noisy, "With noise at the press of a switch"):
        axes.set(title=title, xlabel="thousands of steps", ylabel="success in training")
        axes.set_ylim(-0.03, 1.03)
    switch.axvline(1 / 7, color="0.5", linestyle=":")
    switch.set(title="The last policies, with noise", xlim=(-0.03, 1.03))
    switch.set_xlabel("share of steps at the switch\n(dotted: by chance)")
    switch.invert_yaxis()
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    handles = quiet.get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=len(ARMS), frameon=False)
    figure.savefig(HERE.parent / "docs/bonuses.png", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", type=int, nargs="*", default=SEEDS)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where run folders go")
    options = parser.parse_args()
    for seed, arm, noise in itertools.product(options.seeds, options.arms, (False, True)):
        name = {"arm": arm, "noise": noise, "seed": seed}
        if not any(name.items() <= row.items() for row in read_lines(RESULTS)):
            run = options.runs / "bonuses" / f"{arm}{'-noise' * noise}" / str(seed)
            result = name | measure(ARMS[arm][1], run, noise=noise, seed=seed)
            with RESULTS.open("a") as file:
                print(json.dumps(result), file=file)
    draw(sorted(read_lines(RESULTS), key=lambda row: row["seed"]))


if __name__ == "__main__":
    main()
