"""A picture of what a graph of cells has explored, and of what it plans."""

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from jaxrl_hier.agents._common.plots import as_pixels
from jaxrl_hier.planning import CellGraph

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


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
    axes.plot(*waypoints[path[path >= 0]].T, ".-", color="tab:orange", label="the first plan")
    axes.plot(*flat(taken).T, color="tab:blue", label="the way taken")
    axes.plot(*flat(taken)[0], "ko", label="start")
    axes.set_aspect(square[0, 0] / square[0, 1])
    axes.spines[["top", "right"]].set_visible(False)
    bar = figure.colorbar(cells, label="steps in the cell", shrink=0.7)
    bar.ax.set_ylim(1, max(visits.max(), 10))
    figure.legend(loc="outside upper center", ncols=4, frameon=False, fontsize="small")
    return as_pixels(figure)
