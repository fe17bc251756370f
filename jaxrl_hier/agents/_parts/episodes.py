"""A replay buffer's transitions as episodes again, for `export`."""

import jax
import numpy as np

from jaxrl_hier.core import EnvSpec, Step, Transition, index, zeros
from jaxrl_hier.replay import EpisodeIndex


def episodes_in_order(
    transitions: Transition,
    spec: EnvSpec,
    episodes: EpisodeIndex | None = None,
    signals: dict[str, np.ndarray] | None = None,
) -> Step:
    """Return the contents `[N]` of a buffer, in which environments take turns, as episodes.

    Without an index of `episodes`, one ends where it terminates, or where the next transition
    starts from another observation. An episode that is still going on counts as truncated.
    """
    order = np.argsort(np.arange(len(transitions.reward)) % spec.num_envs, kind="stable")
    obs, action, reward, next_obs, continues = index(transitions, order)
    first = np.diff(order, prepend=order[:1]) != spec.num_envs
    first[1:] |= continues[:-1] == 0
    for after, before in zip(jax.tree.leaves(obs), jax.tree.leaves(next_obs), strict=True):
        first[1:] |= (after[1:] != before[:-1]).any(tuple(range(1, after.ndim)))
    from_end = order - len(order)  # A `FrameBuffer` may hold fewer steps than their index does.
    if episodes:
        first |= episodes.episode_steps.contents()[from_end] == 0
    action = jax.tree.map(
        lambda x, one: x.reshape(-1, *one.shape), action, zeros(spec.action_space)
    )
    terminated = continues == 0
    truncated = np.roll(first, -1) & ~terminated
    return Step(
        obs, action, reward, next_obs, terminated, truncated, first, index(signals or {}, from_end)
    )
