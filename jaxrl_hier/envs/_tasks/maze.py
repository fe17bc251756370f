"""What the maze tasks share: their goals, their reward and their Gymnasium form."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.envs._interface import JaxEnv
from jaxrl_hier.envs._tasks.scenery.layout import MazeLayout

RewardType = Literal["dense", "sparse"]
TrainOn = Literal["anywhere", "targets"]
Points = Sequence[Sequence[float]] | np.ndarray


class Maze(JaxEnv):
    """Reach a goal, and be there at the time limit. Success is within 5/8 of a cell."""

    max_episode_steps = 500

    def __init__(
        self,
        layout: MazeLayout,
        *,
        reward_type: RewardType,
        targets: Points,
        train_on: TrainOn,
        train_box: Points,
    ) -> None:
        require(
            reward_type in ("dense", "sparse"),
            f"reward_type must be dense or sparse, got {reward_type!r}.",
        )
        require(
            train_on in ("anywhere", "targets"),
            f"train_on must be anywhere or targets, got {train_on!r}.",
        )
        self.layout, self.success_radius = layout, 5 / 8 * layout.cell_size
        self._reward_type, self._train_on = reward_type, train_on
        self._targets, self._box = np.array(targets, np.float32), np.array(train_box, np.float32)
        require(
            self._targets.shape[1:] == self._box.shape[1:] and np.isfinite(self._targets).all(),
            f"targets must be a list of points of {self._box.shape[-1]} numbers, got {targets}.",
        )
        self.evaluation_targets = {
            f"({','.join(f'{x:g}' for x in target)})": {"target": target}
            for target in self._targets
        }

    def locate(self, obs: PyTree) -> np.ndarray:
        """Return the true (x, y) of observations, `[..., 2]`, for pictures."""
        return obs["achieved_goal"][..., :2]

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: Any) -> Any:
        """Return the reward of goals `[..., D]`, for hindsight."""
        return self._judge(achieved_goal, desired_goal)[0]

    def _choose_target(self, key: jax.Array, target: ArrayLike | None) -> jax.Array:
        if target is not None:
            return jnp.asarray(target, jnp.float32)
        if self._train_on == "targets":
            return jax.random.choice(key, self._targets)
        low, high = self._box
        return jax.random.uniform(key, low.shape, minval=low, maxval=high)

    def _judge(self, position: ArrayLike, target: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """Return the reward and the success."""
        distance = jnp.linalg.norm(jnp.subtract(position, target), axis=-1)
        success = distance < self.success_radius
        return -distance if self._reward_type == "dense" else success.astype(jnp.float32), success


def waypoint_of(extras: PyTree, xy: ArrayLike) -> np.ndarray | None:
    """Return an agent's waypoint `[..., 2]`, if its goal space begins with the true `xy`."""
    if not (isinstance(extras, Mapping) and {"position", "waypoint"} <= set(extras)):
        return None
    position = extras["position"][..., :2]
    on_the_map = position.shape == np.shape(xy) and np.allclose(position, xy)
    return np.asarray(extras["waypoint"][..., :2]) if on_the_map else None
