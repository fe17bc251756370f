"""The Gymnasium spec that an export carries, from which `recover_environment` makes its task."""

import dataclasses
import warnings

import gymnasium
from gymnasium import Space
from gymnasium.envs.registration import EnvSpec

from jaxrl_hier._settings.references import is_reference
from jaxrl_hier.envs._adapters.families.table import adapter_for
from jaxrl_hier.run._config.schema import EnvConfig
from jaxrl_hier.run._datasets.adapt import open_unrendered
from jaxrl_hier.run._engine.make_env import time_limit


def recoverable_spec(
    config: EnvConfig, observation_space: Space, action_space: Space
) -> EnvSpec | None:
    """Return a spec only if Gymnasium alone makes of it the run's task, with a dataset's spaces.

    The spec is tried out. Its spaces differ for pixels, stacks, codes and a simulator's state.
    """
    is_made_by_code = is_reference(config.id) or adapter_for(config.id.rpartition(":")[2])
    if is_made_by_code or config.action_repeat != 1 or config.fast_rendering:
        return None
    with open_unrendered(config) as env:
        made, limit = env.unwrapped.spec, time_limit(env)
    if not (made and (registered := gymnasium.registry.get(made.id))):
        return None
    spec = dataclasses.replace(registered, kwargs=made.kwargs, max_episode_steps=limit)
    if str(spec.entry_point).startswith(("__main__:", "_user_")):  # No one else can import these.
        return None
    try:
        stored = EnvSpec.from_json(spec.to_json())
        with warnings.catch_warnings(action="ignore"), gymnasium.make(stored) as env:
            recovered = stored, time_limit(env), env.observation_space, env.action_space
        return spec if recovered == (spec, limit, observation_space, action_space) else None
    except Exception:  # JSON cannot hold all arguments, and a constructor may raise anything.
        return None
