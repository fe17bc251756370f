"""Print the table of control_race.py's results, and draw docs/control.png."""

from pathlib import Path

import matplotlib.pyplot as plt
from control_race import ITERATIONS, best_cost, is_close, stored
from control_tasks import TASKS
from controllers import CONTENDERS

PICTURE = Path(__file__).parents[2] / "docs/control.png"


def quickest(rows: list[dict], best: float) -> str:
    """Return the median time of the quickest setting that is close enough, or the least excess."""
    if not rows:
        return "Not run"
    close = [row for row in rows if is_close(row, best)]
    if not close:
        least = min((row["cost"] for row in rows if not row["collisions"]), default=None)
        return f"Never ({least / best - 1:+.0%})" if least else "Always collides"
    row = min(close, key=lambda row: row["ms"][0])
    eager = f" (eager {row['eager_ms'][0]:.2f})" if "eager_ms" in row else ""
    return f"{row['ms'][0]:.2f}{eager}"


def main() -> None:
    print("| Task | " + " | ".join(CONTENDERS) + " |\n" + "|---" * (1 + len(CONTENDERS)) + "|")
    figure, axes = plt.subplots(2, len(TASKS), figsize=(14, 6), sharey=True, layout="constrained")
    for (name, task), (by_time, by_steps) in zip(TASKS.items(), axes.T, strict=True):
        best, results = best_cost(name), dict.fromkeys(CONTENDERS, ()) | stored(name)
        print(f"| {name} | " + " | ".join(quickest(x, best) for x in results.values()) + " |")
        for i, (contender, rows) in enumerate(results.items()):
            lines = [[x for x in rows[1:] if x["settings"]["iterations"] == n] for n in ITERATIONS]
            for line, style in zip([*lines, rows[:1]], ["o-", "s--", "*"], strict=True):
                line = [row for row in line if not row["collisions"]]
                sizes = [x["settings"]["iterations"] * x["settings"]["candidates"] for x in line]
                excess = [100 * (row["cost"] / best - 1) for row in line]
                look = {"color": f"C{i}", "markersize": 9 if style == "*" else 3}
                label = contender if style == "o-" else None
                by_time.plot([row["ms"][0] for row in line], excess, style, label=label, **look)
                by_steps.plot([task.horizon * x for x in sizes], excess, style, **look)
        by_time.set(title=name, xlabel="Milliseconds a decision")
        by_steps.set(xlabel="Model steps a decision")
    for ax in axes.flat:
        ax.set(xscale="log", yscale="symlog", ylim=(-0.3, 300))
        ax.axhline(5, color="0.6", linewidth=0.8)
    figure.supylabel("Cost above the best, %")
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=len(CONTENDERS)
    )
    figure.savefig(PICTURE, dpi=80)


if __name__ == "__main__":
    main()
