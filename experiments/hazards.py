"""An open field with a strip across the direct way, which is fatal or charges a toll.

Run as a script, it gives the return of a scripted detour round the strip.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.envs import PointMaze

FIELD = "....../....../....../....../S....G"
STRIP = np.array([[8.3, -2.0], [11.2, 11.0]])
"""These are its low and its high corner. The goal is at (20, 0)."""


class Hazard(PointMaze):
    """A step at the goal pays 1. One in the strip costs a `toll`, or with None is fatal."""

    def __init__(self, toll=None, **settings):
        super().__init__(
            layout=FIELD, **{"reward_type": "sparse", "train_on": "targets"} | settings
        )
        self.toll = toll

    def step(self, state, action, key):
        state, outcome = super().step(state, action, key)
        is_inside = ((state.position >= STRIP[0]) & (state.position <= STRIP[1])).all()
        if self.toll is None:
            return state, outcome._replace(terminated=is_inside)
        return state, outcome._replace(reward=outcome.reward - self.toll * is_inside)


def detour_return(env: Hazard, key: jax.Array) -> jax.Array:
    """Steer past the strip's two far corners, 0.3 from each, and then to the goal."""
    stops = jnp.array([[8.0, 11.3], [11.5, 11.3], [20.0, 0.0]])

    def step(carry, key):
        state, stop = carry
        x, y = stops[stop] - state.position
        turn = (jnp.arctan2(y, x) - state.heading + np.pi) % (2 * np.pi) - np.pi
        state, outcome = env.step(state, jnp.array([jnp.abs(turn) < 0.5, turn]), key)
        return (state, stop + ((jnp.hypot(x, y) < 0.3) & (stop < 2))), outcome.reward

    keys = jax.random.split(key, env.max_episode_steps)
    return jax.lax.scan(step, (env.reset(key)[0], 0), keys)[1].sum()


if __name__ == "__main__":
    keys = jax.random.split(jax.random.PRNGKey(0), 100)
    returns = jax.vmap(lambda key: detour_return(Hazard(toll=20.0), key))(keys)
    print(f"The scripted detour returns {returns.mean():.0f}.")
