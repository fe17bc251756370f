"""A maze from above, drawn without OpenGL."""

import numpy as np
from PIL import Image, ImageDraw

from jaxrl_hier.envs._layout import MazeLayout

_SIDE, _OVERSAMPLING = 320, 2
_WALL, _FLOOR = (58, 64, 80), (246, 244, 238)
_AGENT, _TARGET, _WAYPOINT = (31, 119, 180), (44, 160, 90), (255, 127, 14)


def draw_maze(
    layout: MazeLayout,
    *,
    position: np.ndarray,
    heading: float,
    target: np.ndarray,
    radius: float,
    waypoint: np.ndarray | None = None,
) -> np.ndarray:
    """Return uint8 `[H, W, 3]`: the agent blue, its target green and its waypoint orange."""
    cell_pixels = _OVERSAMPLING * max(_SIDE // max(layout.walls.shape), 4)
    zoom = cell_pixels / layout.cell_size
    colours = np.where(layout.walls.T[..., None], _WALL, _FLOOR).astype(np.uint8)
    image = Image.fromarray(colours.repeat(cell_pixels, 0).repeat(cell_pixels, 1))
    pen = ImageDraw.Draw(image, "RGBA")

    def pixel(xy: np.ndarray) -> list[float]:
        return ((xy - layout.origin) * zoom).tolist()

    unit = layout.cell_size / 4 * zoom
    pen.circle(pixel(target), radius * zoom, fill=(*_TARGET, 60))
    pen.circle(pixel(target), 0.3 * unit, fill=_TARGET)
    if waypoint is not None:
        pen.line(pixel(position) + pixel(waypoint), fill=_WAYPOINT, width=2 * _OVERSAMPLING)
        pen.circle(pixel(waypoint), 0.35 * unit, fill=_WAYPOINT)
    nose = position + 0.9 * unit / zoom * np.array([np.cos(heading), np.sin(heading)])
    pen.circle(pixel(position), 0.5 * unit, fill=_AGENT)
    pen.line(pixel(position) + pixel(nose), fill=_AGENT, width=3 * _OVERSAMPLING)
    return np.array(image.reduce(_OVERSAMPLING))[::-1].copy()
