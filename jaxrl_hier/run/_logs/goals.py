"""A log of aimless moves, as one of a goal task."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.run._logs.log import Log


def with_goals(log: Log, position: Sequence[int]) -> Log:
    """Take any `position` entries as `achieved_goal`, and that as a missing `desired_goal`."""

    def completed(obs: PyTree) -> PyTree:
        if position:
            require(
                np.ndim(obs) == 2,
                f"fit.position needs flat observations, and {log.name} has others.",
            )
            size = obs.shape[1]
            require(
                all(-size <= x < size for x in position),
                f"fit.position is {list(position)}, but {log.name} observes {size} entries.",
            )
            obs = {"observation": obs, "achieved_goal": obs[:, list(position)]}
        if isinstance(obs, Mapping) and "achieved_goal" in obs:
            return {"desired_goal": obs["achieved_goal"], **obs}
        return obs

    following = None if log.next_obs is None else completed(log.next_obs)
    return dataclasses.replace(log, obs=completed(log.obs), next_obs=following)
