"""Curiosity for the agents that learn from a replay buffer."""

from collections.abc import Callable

import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier.agents._common.bonus import EPISODIC_FACTOR, Bonus, BonusConfig, BonusState
from jaxrl_hier.agents._off_policy.preprocessing import Preprocessor
from jaxrl_hier.agents._off_policy.schedule import UpdateSchedule
from jaxrl_hier.core import EnvSpec, Metrics, Step, Transition, key_for


def replay_bonus(
    config: BonusConfig | None, spec: EnvSpec, preprocessor: Preprocessor, schedule: UpdateSchedule
) -> Bonus | None:
    """Return a bonus that sees the state and not the task's goal, or None if it is off."""
    if not (config and config.weight):
        return None
    state, states = preprocessor.state_parts, preprocessor.state_space
    if not preprocessor.has_images:
        state, states = preprocessor.state, spaces.Box(-np.inf, np.inf, (preprocessor.state_size,))

    def view(transitions: Transition) -> Transition:
        flat = transitions.action.reshape(*transitions.reward.shape, -1)
        return transitions.map_obs(state)._replace(action=preprocessor.bounds.to_unit(flat))

    return Bonus(
        config,
        states,
        spaces.Box(-1, 1, (preprocessor.actions.size,)),
        num_envs=spec.num_envs,
        samples=max(schedule.steps_per_rollout, config.batch_size),
        simulator_steps=schedule.simulator_steps,
        frozen="curiosity" in spec.frozen,
        view=view,
    )


def with_episodic_factors(
    bonus: Bonus | None, state: BonusState | None, steps: Step, transitions: Transition
) -> tuple[BonusState | None, Step]:
    """Add the factors of any episodic bonus to a new rollout's `info`, for the replay to keep."""
    if not (bonus and state and bonus.is_episodic):
        return state, steps
    state, factors = bonus.visit(state, transitions, steps.first)
    return state, steps._replace(info=steps.info | {EPISODIC_FACTOR: factors})


def update_bonus(
    bonus: Bonus | None,
    state: BonusState | None,
    sample: Callable[[jax.Array, int], Transition],
    key: jax.Array,
) -> tuple[BonusState | None, Metrics]:
    """Train the bonus, if there is one, on transitions from `sample(key, count)`."""
    if not (bonus and state):
        return None, {}
    sample_key, update_key = jax.random.split(key_for(key, "curiosity"))
    return bonus.update(state, sample(sample_key, bonus.samples), update_key)
