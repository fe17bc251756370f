"""`validation.json`, its picture, and what they mean in words."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter

from jaxrl_hier.run._storage.files import replace, replacing

_LINES: dict[str, tuple[str, dict[str, Any]]] = {
    "model": ("the model", {"color": "C0", "linewidth": 2}),
    "model_shuffled": ("the model, with shuffled actions", {"color": "C0", "linestyle": ":"}),
    "linear": ("a linear model", {"color": "C1"}),
    "no_change": ("no change", {"color": "0.5"}),
}
_MOST_PANELS = 35


def write_verdict(run: Path, report: dict, title: str) -> dict[str, Path]:
    """Write the report and its picture, and warn of what it shows. Return their paths by kind."""
    paths = {"Validation": run / "validation.json", "Its picture": run / "validation.png"}
    report = report | {"warnings": _doubts(report)}
    replace(paths["Validation"], json.dumps(report, indent=1).encode())
    _draw(report, title, paths["Its picture"])
    for doubt in report["warnings"]:
        warnings.warn(doubt, stacklevel=2)
    return paths


def summary(report: dict) -> str:
    errors = {_LINES[x][0]: own[-1] for x, own in report["overall"].items() if x in _LINES}
    listed = "; ".join(f"{words}: {error:.3g}" for words, error in errors.items())
    steps = report["horizons"][-1]
    return f"Held-out errors after {steps} steps, in standard deviations. {listed.capitalize()}."


def _doubts(report: dict) -> list[str]:
    doubts, overall = [], report["overall"]
    if not report["shows_actions"]:
        doubts.append(
            "The log does not show what actions do, so no controller that comes from it can be "
            f"trusted. Shuffling them multiplies the error by {report['cost_of_shuffling']:.2f}, "
            f"and the observation leaves {report['action_freedom']:.1%} of an action's variance "
            "open. Log more steps, with some noise added to the actions."
        )
    if "model" in overall and sum(overall["model"]) > 1.2 * min(
        sum(overall[x]) for x in ("linear", "no_change")
    ):
        doubts.append(
            "On held-out steps, the model does worse than a linear one or than predicting no "
            "change. Fit anew with a larger fit.model_updates, or log more steps."
        )
    return doubts


def _draw(report: dict, title: str, path: Path) -> None:
    columns = [*report["columns"].items()][:_MOST_PANELS]
    panels = [("all, in standard deviations", report["overall"]), *columns]
    width = min(len(panels), max(3, math.ceil(math.sqrt(len(panels)))))
    height = math.ceil(len(panels) / width)
    figure = Figure(figsize=(max(3 * width, 8), 2.2 * height + 1.2), layout="constrained")
    for place, (name, errors) in enumerate(panels, 1):
        axes = figure.add_subplot(height, width, place)
        axes.set_title(name, parse_math=False, fontsize="medium")
        for kind, (words, style) in _LINES.items():
            if kind in errors:
                axes.plot(report["horizons"], errors[kind], label=words, **style)
        if most := max(errors["no_change"]):  # An exact or unstable model would squeeze the rest.
            axes.set_yscale("log")
            axes.set_ylim(*np.clip(axes.get_ylim(), most / 1e4, most * 10))
            axes.yaxis.set_minor_formatter(NullFormatter())
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    handles = figure.axes[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=4, frameon=False)
    figure.supxlabel(f"steps ahead ({title})", parse_math=False)
    figure.supylabel("held-out root mean square error")
    with replacing(path) as stream:
        figure.savefig(stream, format="png", dpi=100)
