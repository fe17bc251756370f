"""Pictures of what the hierarchies plan, and of what a graph of cells has explored."""

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from jaxrl_hier.agents._plots.predictions import as_pixels
from jaxrl_hier.planning import CellGraph, cell_tolls

_SHOWN_HAZARD = 0.001
_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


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
    return as_pixels(figure)


def draw_graph(
    graph: CellGraph, side: np.ndarray, path: np.ndarray, taken: np.ndarray
) -> np.ndarray:
    """Draw the first two dimensions, with a `path` of nodes and the positions `taken [T, D]`."""

    def flat(points: np.ndarray) -> np.ndarray:
        return np.pad(points, [(0, 0), (0, 1)])[:, :2]

    visits, square = np.asarray(graph.visits), _CORNERS * np.resize(side[:2], 2)
    centres, waypoints = flat(side * graph.cells), flat(side * graph.waypoints)
    visited = np.argsort(visits)[np.sort(visits) > 0]
    targets, slots = np.nonzero(graph.failures > graph.successes + 0.5)
    starts = waypoints[graph.neighbours[targets, slots]]

    figure = Figure(figsize=(6.5, 5.8), layout="constrained")
    axes = figure.add_subplot(xlabel="position[0]", ylabel="position[1]" * (len(side) > 1))
    norm = LogNorm(1, 30 * max(visits.max(), 1))  # The cells stay lighter than the lines.
    cells = PolyCollection(
        list(centres[visited, None] + square), array=visits[visited], cmap="Greys", norm=norm
    )
    axes.add_collection(cells)
    blocked = np.stack([starts, (starts + 2 * waypoints[targets]) / 3], 1)
    axes.add_collection(
        LineCollection(list(blocked), color="tab:red", linewidth=0.8, label="edges that fail")
    )
    for is_marked, style, label in (
        (graph.hazards > _SHOWN_HAZARD, "rx", "hazards"),
        (np.asarray(cell_tolls(graph)) > 1, "m+", "tolls"),
    ):
        if is_marked.any():
            axes.plot(*centres[is_marked].T, style, markersize=4, label=label)
    axes.plot(*waypoints[path[path >= 0]].T, ".-", color="tab:orange", label="the first plan")
    axes.plot(*flat(taken).T, color="tab:blue", label="the path taken")
    axes.plot(*flat(taken)[0], "ko", label="start")
    axes.set_aspect(square[0, 0] / square[0, 1])
    axes.spines[["top", "right"]].set_visible(False)
    bar = figure.colorbar(cells, label="steps in the cell", shrink=0.7)
    bar.ax.set_ylim(1, max(visits.max(), 10))
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize="small")
    return as_pixels(figure)
