"""The pure-JAX environment interface, its Gymnasium adapter, and the built-in tasks."""

from jaxrl_hier.envs._ant_maze import AntMaze
from jaxrl_hier.envs._interface import JaxEnv, Outcome
from jaxrl_hier.envs._intersection import Intersection
from jaxrl_hier.envs._layout import MazeLayout
from jaxrl_hier.envs._pixel_pendulum import PixelPendulum
from jaxrl_hier.envs._point_maze import PointMaze
from jaxrl_hier.envs._to_gymnasium import ToGymnasium
from jaxrl_hier.envs._wrappers import Pixels

__all__ = [
    "AntMaze",
    "Intersection",
    "JaxEnv",
    "MazeLayout",
    "Outcome",
    "PixelPendulum",
    "Pixels",
    "PointMaze",
    "ToGymnasium",
]
