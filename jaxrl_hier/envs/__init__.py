"""The pure-JAX environment interface, its Gymnasium adapter, and the built-in tasks."""

from jaxrl_hier.envs._adapters.to_gymnasium import ToGymnasium
from jaxrl_hier.envs._adapters.wrappers import FrameStack, Pixels
from jaxrl_hier.envs._interface import JaxEnv, Outcome
from jaxrl_hier.envs._libraries.brax import Brax
from jaxrl_hier.envs._libraries.gymnax import Gymnax
from jaxrl_hier.envs._libraries.xland import XLand
from jaxrl_hier.envs._simulators.make import make_simulator
from jaxrl_hier.envs._simulators.simulator import Simulator
from jaxrl_hier.envs._tasks.ant_maze import AntMaze
from jaxrl_hier.envs._tasks.intersection import Intersection
from jaxrl_hier.envs._tasks.pixel_pendulum import PixelPendulum
from jaxrl_hier.envs._tasks.point_maze import PointMaze
from jaxrl_hier.envs._tasks.push import Push
from jaxrl_hier.envs._tasks.scenery.layout import MazeLayout

__all__ = [
    "AntMaze",
    "Brax",
    "FrameStack",
    "Gymnax",
    "Intersection",
    "JaxEnv",
    "MazeLayout",
    "Outcome",
    "PixelPendulum",
    "Pixels",
    "PointMaze",
    "Push",
    "Simulator",
    "ToGymnasium",
    "XLand",
    "make_simulator",
]
