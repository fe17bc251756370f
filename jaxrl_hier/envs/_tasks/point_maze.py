"""A kinematic point in a maze."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.envs._adapters.to_gymnasium import GoalEnv
from jaxrl_hier.envs._interface import Outcome
from jaxrl_hier.envs._tasks.maze import Maze, Points, RewardType, TrainOn, waypoint_of
from jaxrl_hier.envs._tasks.scenery.drawing import draw_maze
from jaxrl_hier.envs._tasks.scenery.layout import U_MAZE, MazeLayout

CELL_SIZE = 4.0
SPEED = 0.2


class PointState(NamedTuple):
    position: jax.Array
    heading: jax.Array
    target: jax.Array


class PointMaze(Maze):
    """Steer a point to a goal. Episodes end only at the time limit.

    An action `(a0, a1)`, within ±1 and ±0.25, turns the heading by `a1` and then moves `0.2 * a0`
    along it. A move that would enter or cut across a wall is not made. The `observation` is (x, y,
    cos heading, sin heading), and `achieved_goal` is (x, y).

    Args:
        layout: the maze as text, see `MazeLayout`. Cells are 4 wide.
        reward_type: "dense" is minus the distance to the goal. "sparse" is 1 within 2.5 of it.
        targets: the goals (x, y) to evaluate on, in place of the layout's.
        train_on: draw training goals "anywhere" in the box around the open cells, walls
            included, or from among the "targets".
    """

    def __init__(
        self,
        *,
        layout: str = U_MAZE,
        reward_type: RewardType = "dense",
        targets: Points | None = None,
        train_on: TrainOn = "anywhere",
    ) -> None:
        maze = MazeLayout(layout, CELL_SIZE)
        require(not len(maze.blocks) + len(maze.chasms), "Only the ant's layouts may have B or ~.")
        super().__init__(
            maze,
            reward_type=reward_type,
            targets=maze.targets if targets is None else targets,
            train_on=train_on,
            train_box=np.array([maze.low, maze.high]),
        )
        low = np.minimum(self.layout.low, self._targets.min(0)).astype(np.float32)
        high = np.maximum(self.layout.high, self._targets.max(0)).astype(np.float32)
        turn = np.ones(2, np.float32)
        self.observation_space = spaces.Dict(
            observation=spaces.Box(np.append(low, -turn), np.append(high, turn)),
            achieved_goal=spaces.Box(low, high),
            desired_goal=spaces.Box(low, high),
        )
        self._action_limit = np.array([1, 0.25], np.float32)
        self.action_space = spaces.Box(-self._action_limit, self._action_limit)

    def reset(self, key: jax.Array, target: ArrayLike | None = None) -> tuple[PointState, PyTree]:
        """Start within ±0.1 of the origin and of heading 0."""
        pose_key, target_key = jax.random.split(key)
        pose = jax.random.uniform(pose_key, (3,), minval=-0.1, maxval=0.1)
        state = PointState(pose[:2], pose[2], self._choose_target(target_key, target))
        return state, _observe(state)

    def step(
        self, state: PointState, action: ArrayLike, key: jax.Array
    ) -> tuple[PointState, Outcome]:
        throttle, turn = jnp.clip(jnp.asarray(action), -self._action_limit, self._action_limit)
        heading = state.heading + turn
        moved = state.position + SPEED * throttle * _direction(heading)
        # Test the end of the move and the corners of its bounding box, so that it cuts no corner.
        checked = jnp.where(np.array([[1, 1], [1, 0], [0, 1]]), moved, state.position)
        position = jnp.where(self.layout.is_wall(checked).any(), state.position, moved)

        state = PointState(position, heading, state.target)
        reward, success = self._judge(position, state.target)
        return state, Outcome(_observe(state), reward, info={"is_success": success})

    def render(self, state: PointState, extras: PyTree = ()) -> np.ndarray:
        state = jax.device_get(state)
        nose = state.position + 0.9 * np.array([np.cos(state.heading), np.sin(state.heading)])
        return draw_maze(
            self.layout,
            position=np.asarray(state.position),
            limbs=np.array([[state.position, nose]]),
            girth=0.5,
            blocks=self.layout.blocks,
            target=np.asarray(state.target),
            radius=self.success_radius,
            waypoint=waypoint_of(extras, state.position),
        )


class PointMazeEnv(GoalEnv):
    """`jaxrl_hier/PointMaze-v0`. It takes the keywords of `PointMaze`."""

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(PointMaze(**settings), render_mode)


def _direction(heading: jax.Array) -> jax.Array:
    return jnp.stack([jnp.cos(heading), jnp.sin(heading)])


def _observe(state: PointState) -> dict[str, jax.Array]:
    return {
        "observation": jnp.concatenate([state.position, _direction(state.heading)]),
        "achieved_goal": state.position,
        "desired_goal": state.target,
    }
