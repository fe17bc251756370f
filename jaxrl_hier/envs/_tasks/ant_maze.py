"""The ant tasks of the HIRO paper: Maze, Push and Fall."""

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
from jaxrl_hier.envs._simulators.physics import Physics
from jaxrl_hier.envs._tasks.maze import Maze, Points, RewardType, TrainOn, waypoint_of
from jaxrl_hier.envs._tasks.scenery.ant_model import MAX_TORQUE, ant_xml, ground_level
from jaxrl_hier.envs._tasks.scenery.drawing import draw_maze
from jaxrl_hier.envs._tasks.scenery.layout import U_MAZE, MazeLayout

CELL_SIZE = 8.0
_QPOS, _QVEL, _PIXELS = 15, 14, 5

TASKS: dict[str, dict[str, Any]] = {
    "maze": {},
    "push": {
        "layout": "#.#/.B./.S#",
        "targets": [[0, 19]],
        "train_on": "targets",
        "train_box": [[-16, -4], [16, 20]],
    },
    "fall": {"layout": "../~~/.B/S.", "targets": [[0, 27, 4.5]], "train_on": "targets"},
}


class AntState(NamedTuple):
    qpos: jax.Array
    """The ant's 15 entries, then 2 for each block."""
    qvel: jax.Array
    time: jax.Array
    target: jax.Array


class AntMaze(Maze):
    """Walk a MuJoCo ant to a goal. Episodes end only at the time limit, even if it falls over.

    An action is 8 torques within ±30, held for 0.1 s. The `observation` is the ant's 15 positions
    and 14 velocities, the view if there is one, and 0.001 times the steps taken. `achieved_goal` is
    the torso's (x, y), with its height too in a maze that has a chasm.

    Args:
        layout: the maze as text, see `MazeLayout`. Cells are 8 wide.
        reward_type: "dense" is minus the distance to the goal. "sparse" is 1 within 5 of it.
        targets: the goals to evaluate on, in place of the layout's.
        train_on: draw training goals "anywhere" in `train_box`, or from among the "targets".
        train_box: its low and high corner. None is the box around the open cells.
        top_down_view: observe 5 x 5 cells around the ant, as channels of wall, chasm and block.
        relative_target: give `desired_goal` as an offset from the ant.
        threads: how many step the environments. None is one for each core, up to 8.

    Attributes:
        model: the `mujoco.MjModel`.
    """

    def __init__(
        self,
        *,
        layout: str = U_MAZE,
        reward_type: RewardType = "dense",
        targets: Points | None = None,
        train_on: TrainOn = "anywhere",
        train_box: Points | None = None,
        top_down_view: bool = False,
        relative_target: bool = False,
        threads: int | None = None,
    ) -> None:
        maze = MazeLayout(layout, CELL_SIZE)
        marked, box = maze.targets, np.array([maze.low, maze.high])
        if ground := ground_level(maze):
            marked = np.insert(marked, 2, ground + 0.5, axis=1)
            box = np.insert(box, 2, [0, ground + 1], axis=1)
        require(
            train_box is None or np.shape(train_box) == box.shape,
            f"train_box must be two corners like {box.tolist()}, got {train_box}.",
        )
        require(threads is None or threads > 0, f"threads must be positive, got {threads}.")
        super().__init__(
            maze,
            reward_type=reward_type,
            targets=marked if targets is None else targets,
            train_on=train_on,
            train_box=box if train_box is None else train_box,
        )
        self._physics = Physics(ant_xml(maze), substeps=5, threads=threads)
        self.model = self._physics.model
        self._has_view, self._relative_target = top_down_view, relative_target
        self._goal_size = box.shape[1]

        size = _QPOS + _QVEL + top_down_view * 3 * _PIXELS**2 + 1
        self.observation_space = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, (size,)),
            achieved_goal=spaces.Box(-np.inf, np.inf, (self._goal_size,)),
            desired_goal=spaces.Box(-np.inf, np.inf, (self._goal_size,)),
        )
        self.action_space = spaces.Box(-MAX_TORQUE, MAX_TORQUE, (self.model.nu,))

    def reset(self, key: jax.Array, target: ArrayLike | None = None) -> tuple[AntState, PyTree]:
        """Start within ±0.1 of the model's pose, with speeds of standard deviation 0.1.

        Blocks are at rest.
        """
        pose_key, speed_key, target_key = jax.random.split(key, 3)
        pose = jax.random.uniform(pose_key, (_QPOS,), minval=-0.1, maxval=0.1)
        qpos = jnp.float32(self.model.qpos0).at[:_QPOS].add(pose)
        qpos = qpos.at[3:7].divide(jnp.linalg.norm(qpos[3:7]))
        qvel = jnp.zeros(self.model.nv).at[:_QVEL].set(0.1 * jax.random.normal(speed_key, (_QVEL,)))
        state = AntState(qpos, qvel, jnp.int32(0), self._choose_target(target_key, target))
        return state, self._observe(state)

    def step(self, state: AntState, action: ArrayLike, key: jax.Array) -> tuple[AntState, Outcome]:
        qpos, qvel = self._physics.step(state.qpos, state.qvel, jnp.float32(action))
        state = AntState(qpos, qvel, state.time + 1, state.target)
        reward, success = self._judge(qpos[: self._goal_size], state.target)
        return state, Outcome(self._observe(state), reward, info={"is_success": success})

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: Any) -> Any:
        origin = 0.0 if self._relative_target else achieved_goal
        return super().compute_reward(origin, desired_goal, info)

    def render(self, state: AntState, extras: PyTree = ()) -> np.ndarray:
        return draw_maze(
            self.layout,
            position=np.asarray(state.qpos[:2]),
            limbs=self._physics.capsules(np.asarray(state.qpos))[..., :2],
            girth=0.3,
            blocks=np.asarray(self._blocks(state.qpos)),
            target=np.asarray(state.target[:2]),
            radius=self.success_radius,
            waypoint=waypoint_of(extras, state.qpos[:2]),
        )

    def _blocks(self, qpos: jax.Array) -> jax.Array:
        """Return the blocks' (x, y), `[blocks, 2]`."""
        slid = qpos[_QPOS:, None] * self.model.jnt_axis[self.model.jnt_qposadr >= _QPOS, :2]
        return self.layout.blocks + jnp.reshape(slid, (len(self.layout.blocks), 2, 2)).sum(1)

    def _observe(self, state: AntState) -> dict[str, jax.Array]:
        parts = [state.qpos[:_QPOS], state.qvel[:_QVEL], 0.001 * state.time[None]]
        if self._has_view:
            walls = self.layout.centers(self.layout.walls)
            things = (walls, self.layout.chasms, self._blocks(state.qpos))
            channels = [_splat((xy - state.qpos[:2]) / CELL_SIZE) for xy in things]
            parts.insert(2, jnp.stack(channels, -1).ravel())
        position = state.qpos[: self._goal_size]
        return {
            "observation": jnp.concatenate(parts),
            "achieved_goal": position,
            "desired_goal": state.target - position if self._relative_target else state.target,
        }


def _splat(offsets: jax.Array) -> jax.Array:
    """Share each object at `offsets [N, 2]`, in cells, among its nearest pixels: `[y, x]`."""
    share = jnp.maximum(0, 1 - jnp.abs(offsets[..., None] + _PIXELS // 2 - np.arange(_PIXELS)))
    return (share[:, 1, :, None] * share[:, 0, None, :]).sum(0)


class AntMazeEnv(GoalEnv):
    """`jaxrl_hier/AntMaze-v0`, `AntPush-v0` and `AntFall-v0`, with the keywords of `AntMaze`."""

    jax_env: AntMaze

    def __init__(self, task: str, render_mode: str | None = None, **settings: Any) -> None:
        own = {} if "layout" in settings else TASKS[task]
        super().__init__(AntMaze(**own | settings), render_mode)
