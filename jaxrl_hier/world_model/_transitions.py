"""From filtered chunks to the transitions that an off-policy learner takes."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree, Transition, index, merge_time
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.world_model._objective import Batch, checked_batch


def chunk_transitions(
    batch: Batch, states: PyTree, *, burn_in: int = 0, length: int = 1
) -> tuple[Transition, jax.Array]:
    r"""Return a window of transitions from each row of a `batch [T, B]` but the last, and a mask.

    A row holds the step that led to it. So with `states [T, B, ...]` as $x$, and the batch's
    `reward_offset` as $\bar r$, the transition from row $t$ is

    $$(x_t, \; a_{t+1}, \; r_{t+1} + \bar r, \; x_{t+1}, \; c_{t+1})$$

    Both results are `[length, (T - 1) B]`, as `actor_critic.n_step_transition` takes them. A window
    ends with its chunk. All of it is masked if it starts in the first `burn_in` rows, whose states
    have seen too little (Kapturowski et al. 2019, R2D2), unless the chunk begins an episode.
    """
    shapes = Shapes()
    batch = checked_batch(batch, shapes)
    shapes.check_tree("states", states, "T, B, *")
    require(length >= 1, f"length must be 1 or more, got {length}.")
    starts = np.arange(len(batch.mask) - 1)
    rows = starts + np.arange(1, length + 1)[:, None]
    is_inside, rows = rows <= len(starts), rows.clip(max=len(starts))
    has_seen_enough = (starts >= burn_in)[:, None] | batch.first[0]
    steps = Transition(
        index(states, rows - 1),
        batch.action[rows],
        batch.reward[rows] + batch.reward_offset,
        index(states, rows),
        batch.continues[rows],
    )
    mask = batch.mask[rows] & jnp.asarray(is_inside[..., None]) & has_seen_enough
    return jax.vmap(merge_time)((steps, mask))
