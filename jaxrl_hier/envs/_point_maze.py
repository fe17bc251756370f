"""A kinematic point in a maze."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.envs._drawing import draw_maze
from jaxrl_hier.envs._interface import JaxEnv, Outcome
from jaxrl_hier.envs._layout import U_MAZE, MazeLayout
from jaxrl_hier.envs._to_gymnasium import ToGymnasium

CELL_SIZE = 4.0
SPEED = 0.2
SUCCESS_RADIUS = 2.5


class PointState(NamedTuple):
    position: jax.Array
    heading: jax.Array
    target: jax.Array


class PointMaze(JaxEnv):
    """Steer a point to a target. Episodes end only at the time limit.

    An action (a0, a1), within ±1 and ±0.25, turns the heading by a1 and then moves 0.2 · a0 along
    it. A move that would enter or cut across a wall is not made. The `observation` is
    (x, y, cos heading, sin heading), and `achieved_goal` is (x, y).

    Args:
        layout: the maze as text, see `MazeLayout`. Cells are 4 wide.
        reward_type: "dense" is minus the distance to the target. "sparse" is 1 within 2.5 of it.
        targets: the (x, y) to evaluate on, in place of the layout's.
        train_on: draw training targets "anywhere" in the box around the open cells, walls
            included, or from among the "targets".
    """

    max_episode_steps = 500

    def __init__(
        self,
        *,
        layout: str = U_MAZE,
        reward_type: Literal["dense", "sparse"] = "dense",
        targets: Sequence[Sequence[float]] | None = None,
        train_on: Literal["anywhere", "targets"] = "anywhere",
    ) -> None:
        require(
            reward_type in ("dense", "sparse"),
            f"reward_type must be dense or sparse, got {reward_type!r}.",
        )
        require(
            train_on in ("anywhere", "targets"),
            f"train_on must be anywhere or targets, got {train_on!r}.",
        )
        self.layout = MazeLayout(layout, CELL_SIZE)
        self._reward_type, self._train_on = reward_type, train_on
        self._targets = np.array(self.layout.targets if targets is None else targets, np.float32)
        require(
            self._targets.shape[1:] == (2,) and np.isfinite(self._targets).all(),
            f"targets must be a list of [x, y] pairs, got {targets}.",
        )
        self.evaluation_targets = {f"({t[0]:g},{t[1]:g})": {"target": t} for t in self._targets}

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
        if target is None and self._train_on == "targets":
            target = jax.random.choice(target_key, self._targets)
        elif target is None:
            low, high = self.layout.low, self.layout.high
            target = jax.random.uniform(target_key, (2,), minval=low, maxval=high)
        state = PointState(pose[:2], pose[2], jnp.asarray(target, jnp.float32))
        return state, _observe(state)

    def step(
        self, state: PointState, action: ArrayLike, key: jax.Array
    ) -> tuple[PointState, Outcome]:
        throttle, turn = jnp.clip(jnp.asarray(action), -self._action_limit, self._action_limit)
        heading = state.heading + turn
        moved = state.position + SPEED * throttle * _direction(heading)
        # The end of the move, and the two corners of its bounding box, lest it clip a wall's edge.
        checked = jnp.where(np.array([[1, 1], [1, 0], [0, 1]]), moved, state.position)
        position = jnp.where(self.layout.is_wall(checked).any(), state.position, moved)

        state = PointState(position, heading, state.target)
        reward, success = self._judge(position, state.target)
        return state, Outcome(_observe(state), reward, info={"is_success": success})

    def render(self, state: PointState, extras: PyTree = ()) -> np.ndarray:
        waypoint = extras.get("waypoint", ()) if isinstance(extras, Mapping) else ()
        return draw_maze(
            self.layout,
            position=np.asarray(state.position),
            heading=float(state.heading),
            target=np.asarray(state.target),
            radius=SUCCESS_RADIUS,
            waypoint=np.asarray(waypoint) if len(waypoint) == 2 else None,
        )

    def _judge(self, position: ArrayLike, target: ArrayLike) -> tuple[jax.Array, jax.Array]:
        distance = jnp.linalg.norm(jnp.subtract(position, target), axis=-1)
        success = distance < SUCCESS_RADIUS
        return -distance if self._reward_type == "dense" else success.astype(jnp.float32), success


class PointMazeEnv(ToGymnasium):
    """`jaxrl_hier/PointMaze-v0`. It takes the keywords of `PointMaze`."""

    jax_env: PointMaze

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(PointMaze(**settings), render_mode)

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: Any) -> Any:
        """The reward of goals `[..., 2]`, as Gymnasium-Robotics defines it for relabelling."""
        return np.array(self.jax_env._judge(achieved_goal, desired_goal)[0])[()]


def _direction(heading: jax.Array) -> jax.Array:
    return jnp.stack([jnp.cos(heading), jnp.sin(heading)])


def _observe(state: PointState) -> dict[str, jax.Array]:
    return {
        "observation": jnp.concatenate([state.position, _direction(state.heading)]),
        "achieved_goal": state.position,
        "desired_goal": state.target,
    }
