"""A picture of the paths that plans of subgoals were expected to take."""

import numpy as np
from matplotlib.figure import Figure

from jaxrl_hier.agents._figures import pixels


def draw_imagined_paths(positions: np.ndarray, imagined: np.ndarray, period: int) -> np.ndarray:
    """Draw `positions [T, D]` beside plans `imagined [T, H, D]`, made every `period` steps.

    Shown are the first two dimensions, or a lone one against time, and plans that do not overlap.
    """
    length, horizon, size = imagined.shape
    starts = np.arange(0, length, period * horizon)
    plans = np.concatenate([positions[starts, None], imagined[starts]], 1)
    labels = ["position[0]", "position[1]"]
    if size == 1:
        times = starts[:, None] + period * np.arange(horizon + 1)
        positions, plans = np.column_stack([range(length), positions]), np.dstack([times, plans])
        labels = ["step", "position"]

    figure = Figure(figsize=(5.5, 5.5), layout="constrained")
    axes = figure.add_subplot(xlabel=labels[0], ylabel=labels[1])
    axes.plot(*positions.T[:2], color="tab:blue", linewidth=2, label="taken")
    lines = axes.plot(*plans.T[:2], ".-", color="tab:orange", linewidth=1)
    lines[0].set_label(f"imagined, {horizon} subgoals ahead")
    axes.plot(*plans[:, 0].T[:2], "k.", label="where each was planned")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    return pixels(figure)
