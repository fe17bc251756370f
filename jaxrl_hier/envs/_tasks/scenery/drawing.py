"""A maze or a table from above, drawn without OpenGL."""

import numpy as np
from PIL import Image, ImageDraw

from jaxrl_hier.envs._tasks.scenery.layout import MazeLayout

_SIDE, _OVERSAMPLING = 400, 2
_WALL, _FLOOR, _CHASM, _BLOCK = (58, 64, 80), (246, 244, 238), (168, 180, 196), (196, 96, 88)
_AGENT, _TARGET, _WAYPOINT = (31, 119, 180), (44, 160, 90), (255, 127, 14)


def cell_colours(layout: MazeLayout) -> np.ndarray:
    """Return uint8 `[Y, X, 3]`, with y rising from the first row."""
    cells = layout.cells.T[..., None]
    return np.select([cells == "#", cells == "~"], [_WALL, _CHASM], _FLOOR).astype(np.uint8)


def draw_maze(
    layout: MazeLayout,
    *,
    position: np.ndarray,
    limbs: np.ndarray,
    girth: float,
    blocks: np.ndarray,
    target: np.ndarray,
    radius: float,
    waypoint: np.ndarray | None,
) -> np.ndarray:
    """Return uint8 `[H, W, 3]`: the agent blue, its goal green, its waypoint orange, blocks red.

    The agent is a disc of radius `girth`, with lines between the ends of `limbs [N, 2, 2]`.
    """
    cell_pixels = _OVERSAMPLING * max(_SIDE // max(layout.walls.shape), 4)
    zoom, dot = cell_pixels / layout.cell_size, cell_pixels / 14
    cells = Image.fromarray(cell_colours(layout))
    size = cell_pixels * cells.width, cell_pixels * cells.height
    image = cells.resize(size, Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(image, "RGBA")

    def pixels(*points: np.ndarray) -> list[float]:
        return ((np.array(points) - layout.origin) * zoom).ravel().tolist()

    for block in blocks:
        pen.rectangle(pixels(block - layout.cell_size / 2, block + layout.cell_size / 2), _BLOCK)
    pen.circle(pixels(target), radius * zoom, fill=(*_TARGET, 60))
    pen.circle(pixels(target), dot, fill=_TARGET)
    if waypoint is not None:
        pen.line(pixels(position, waypoint), fill=_WAYPOINT, width=2 * _OVERSAMPLING)
        pen.circle(pixels(waypoint), dot, fill=_WAYPOINT)
    pen.circle(pixels(position), girth * zoom, fill=_AGENT)
    for limb in limbs:
        pen.line(pixels(*limb), fill=_AGENT, width=round(girth * zoom / 1.6))
    return np.array(image.reduce(_OVERSAMPLING))[::-1].copy()


def draw_table(
    finger: np.ndarray, puck: np.ndarray, goal: np.ndarray, radii: tuple[float, float, float]
) -> np.ndarray:
    """Return uint8 `[H, W, 3]` of a table within ±1: the finger blue, puck red, and goal green."""
    zoom = _OVERSAMPLING * _SIDE // 4
    image = Image.new("RGB", (2 * zoom, 2 * zoom), _FLOOR)
    pen = ImageDraw.Draw(image, "RGBA")
    colours = _AGENT, _BLOCK, (*_TARGET, 130)
    for centre, radius, colour in zip((finger, puck, goal), radii, colours, strict=True):
        pen.circle(((centre + 1) * zoom).tolist(), radius * zoom, fill=colour)
    return np.array(image.reduce(_OVERSAMPLING))[::-1].copy()
