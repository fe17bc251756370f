"""Greedy episodes seen from above: paths over a maze, and a learned goal space against it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from jaxrl_hier.core import Step
from jaxrl_hier.envs._tasks.maze import Maze, waypoint_of
from jaxrl_hier.envs._tasks.scenery.drawing import cell_colours
from jaxrl_hier.run._storage.files import replacing


def draw_paths(maze: Maze, episodes: Mapping[str, Sequence[Step]], path: Path) -> None:
    """Draw a panel for each target: every episode's path, and the first one's subgoals."""
    layout = maze.layout
    corners = layout.origin + layout.cell_size * np.array([(0, 0), layout.walls.shape])
    columns = min(len(episodes), 4)
    rows = -(-len(episodes) // columns)
    figure = Figure(figsize=(3.8 * columns, 4 * rows), layout="constrained")
    for panel, (name, of_target) in enumerate(episodes.items(), 1):
        axes = figure.add_subplot(rows, columns, panel, title=f"to {name}")
        axes.imshow(cell_colours(layout), origin="lower", extent=tuple(corners.T.ravel()))
        target = maze.evaluation_targets[name]["target"][:2]
        axes.add_patch(Circle(target, maze.success_radius, color="tab:green", alpha=0.25))
        for corner in layout.blocks - layout.cell_size / 2:
            side = layout.cell_size
            axes.add_patch(Rectangle(corner, side, side, color="tab:red", alpha=0.3))
        for episode in of_target:
            axes.plot(*maze.locate(episode.obs).T, color="tab:blue", linewidth=1, alpha=0.7)

        xy = maze.locate(of_target[0].obs)
        if (waypoints := waypoint_of(of_target[0].extras, xy)) is not None:
            new = np.linalg.norm(np.diff(waypoints, axis=0, prepend=np.inf), axis=-1) > 1e-3
            arrows = (*xy[new].T, *(waypoints - xy)[new].T)
            to_scale: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1}
            axes.quiver(
                *arrows, **to_scale, color="tab:orange", width=0.004, alpha=0.7, label="subgoals"
            )
            axes.legend(loc="lower left", fontsize="small")
    with replacing(path) as stream:
        figure.savefig(stream, format="png", dpi=110)


def draw_goal_space(xy: np.ndarray, positions: np.ndarray, path: Path) -> None:
    """Draw true `xy [N, 2]` beside two dimensions of `positions [N, D]`, in the same colours."""
    shade = (xy - xy.min(0)) / (np.ptp(xy, axis=0) + 1e-9)
    colours = np.column_stack([shade[:, 0], 0.8 * shade[:, 1], 1 - shade.mean(1)])
    figure = Figure(figsize=(8, 4), layout="constrained")
    for column, (title, x) in enumerate({"true position": xy, "goal space": positions}.items(), 1):
        axes = figure.add_subplot(1, 2, column, title=title)
        axes.scatter(x[:, 0], x[:, min(1, x.shape[1] - 1)], s=5, c=colours)
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as stream:
        figure.savefig(stream, format="png", dpi=110)
